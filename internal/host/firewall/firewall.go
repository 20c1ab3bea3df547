// Package firewall shuts TCP ports to all but some addresses, with a table of its own in the kernel's nftables.
package firewall

import (
	"encoding/binary"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Rules say who may connect to some ports of one address. To anyone else, the ports look closed.
type Rules struct {
	// Table names them. It outlasts the process, as what listens on the ports may.
	Table   string
	Address netip.Addr
	Ports   []uint16
	Allowed []netip.Addr
}

// Apply replaces the table's rules in one step.
func (r Rules) Apply() error {
	// The offsets of the addresses in the IP header.
	family, source, destination := nftables.TableFamilyIPv4, uint32(12), uint32(16)
	if r.Address.Is6() {
		family, source, destination = nftables.TableFamilyIPv6, 8, 24
	}
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	table := conn.AddTable(&nftables.Table{Name: r.Table, Family: family})
	chain := conn.AddChain(&nftables.Chain{
		Name: "input", Table: table, Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookInput, Priority: nftables.ChainPriorityFilter,
	})
	conn.FlushChain(chain)
	for _, port := range r.Ports {
		const portOffset = 2
		rule := []expr.Any{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, &expr.Cmp{Register: 1, Data: []byte{unix.IPPROTO_TCP}}}
		rule = append(rule, compare(expr.PayloadBaseTransportHeader, portOffset, expr.CmpOpEq, binary.BigEndian.AppendUint16(nil, port))...)
		rule = append(rule, compare(expr.PayloadBaseNetworkHeader, destination, expr.CmpOpEq, r.Address.AsSlice())...)
		for _, allowed := range r.Allowed {
			if allowed.BitLen() == r.Address.BitLen() {
				rule = append(rule, compare(expr.PayloadBaseNetworkHeader, source, expr.CmpOpNeq, allowed.AsSlice())...)
			}
		}
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: append(rule, &expr.Reject{Type: unix.NFT_REJECT_TCP_RST})})
	}
	return conn.Flush()
}

// compare ends a rule unless the bytes at an offset in one of the packet's headers compare so with value.
func compare(header expr.PayloadBase, offset uint32, op expr.CmpOp, value []byte) []expr.Any {
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: header, Offset: offset, Len: uint32(len(value))},
		&expr.Cmp{Op: op, Register: 1, Data: value},
	}
}

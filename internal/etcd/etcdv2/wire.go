package etcdv2

import (
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
)

// ErrDamaged means that a snapshot, a log or an archive is not what etcd writes.
var ErrDamaged = errors.New("the v2 data is damaged")

// message is a protobuf message with field numbers below 20, which all of etcd's that matter here
// are. The generated types cannot serve: etcd has dropped the v2 ones.
type message struct {
	ints  [20]uint64
	bytes [20][]byte
	has   [20]bool
}

func parse(b []byte) (m message, ok bool) {
	for len(b) > 0 {
		number, kind, n := protowire.ConsumeTag(b)
		if n < 0 {
			return m, false
		}
		b = b[n:]
		switch known := int(number) < len(m.has); {
		case known && kind == protowire.VarintType:
			m.ints[number], n = protowire.ConsumeVarint(b)
			m.has[number] = true
		case known && kind == protowire.BytesType:
			m.bytes[number], n = protowire.ConsumeBytes(b)
			m.has[number] = true
		default:
			n = protowire.ConsumeFieldValue(number, kind, b)
		}
		if n < 0 {
			return m, false
		}
		b = b[n:]
	}
	return m, true
}

// ints encodes values as fields 1, 2 and so on.
func ints(values ...uint64) (b []byte) {
	for i, v := range values {
		b = protowire.AppendVarint(protowire.AppendTag(b, protowire.Number(i+1), protowire.VarintType), v)
	}
	return b
}

func withBytes(b []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(b, number, protowire.BytesType), value)
}

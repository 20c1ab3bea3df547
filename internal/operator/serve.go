package operator

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/pki"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// Serving describes a temporary etcd that is up.
type Serving struct {
	URL     string
	Version cluster.Version
	// V2 and V3 say which APIs have the backup's keys.
	V2, V3 bool
}

// Listen says where a temporary etcd serves. It serves plain HTTP if TLS has no certificate.
type Listen struct {
	At  netip.AddrPort
	TLS pki.Files
}

// Serve runs a temporary etcd on a backup's unmodified data until ctx ends. It keeps the data in scratch, and calls
// up once etcd answers.
func Serve(
	ctx context.Context, state *backup.State, etcdDirs []string, scratch string, listen Listen, up func(Serving),
) error {
	from, scheme := state.Backup.Version, cluster.HTTP
	if listen.TLS.ServerCert != "" {
		scheme = cluster.HTTPS
	}
	s := Serving{URL: etcd.URLs(scheme, listen.At)[0], V2: from.IsV2() || state.Survey(nil).Keys > 0, V3: !from.IsV2()}
	binary, err := s.chooseBinary((&etcd.Catalog{Dirs: etcdDirs}).Scan(ctx), from)
	if err != nil {
		return err
	}
	s.Version = binary.Version
	// etcd insists on a peer port, though it has no peer.
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	peerURL := "http://" + l.Addr().String()
	_ = l.Close()
	config := etcd.Config{
		Identity:      soleMember(peerURL),
		DataDir:       filepath.Join(scratch, "data"),
		ListenClients: []string{s.URL}, ListenPeers: []string{peerURL}, ClientURL: s.URL, TLS: listen.TLS,
		V2: cluster.V2Serve, Flags: []etcd.Flag{{Name: "quota-backend-bytes", Value: "-1"}},
	}
	seed, err := state.AsIs()
	if err != nil {
		return err
	}
	if err := seed.Bootstrap(config.DataDir, scratch, binary.Version, config.Identity); err != nil {
		return err
	}
	// Check that the port is free. If another etcd were listening there, its answers would be taken for this one's.
	if l, err = net.Listen("tcp", listen.At.String()); err != nil {
		return fmt.Errorf("%w: choose another --listen", errors.Unwrap(err))
	}
	_ = l.Close()
	p, err := etcd.Start(ctx, binary, config)
	if err != nil {
		return err
	}
	defer p.Stop(0)
	client, err := etcd.Dial(s.URL, binary.Version, nil)
	if err != nil {
		return err
	}
	defer client.Close()
	answers := func() bool { return client.Health(ctx).Serving }
	if scheme == cluster.HTTPS {
		answers = func() bool { return showsCertificate(ctx, listen.At) }
	}
	for announced := false; ctx.Err() == nil; pause.For(ctx, pollEvery) {
		select {
		case <-p.Done():
			return fmt.Errorf("etcd %s exited: %s", binary.Version, p.Exit().Reason)
		default:
		}
		if !announced && answers() {
			announced = true
			up(s)
		}
	}
	return nil
}

// chooseBinary returns an etcd that has the APIs in s: one of the backup's own minor version, or else the last.
func (s Serving) chooseBinary(binaries []etcd.Binary, from cluster.Version) (etcd.Binary, error) {
	binaries = slices.DeleteFunc(binaries, func(b etcd.Binary) bool { return s.V2 && !b.Version.HasV2() || s.V3 && b.Version.IsV2() })
	if len(binaries) == 0 {
		return etcd.Binary{}, fmt.Errorf("the backup has v2 keys, and only etcd up to 3.5 serves those: "+
			"give --etcd-dir a directory with %s/etcd in it", from)
	}
	if i := slices.IndexFunc(binaries, func(b etcd.Binary) bool { return b.Version.SameMinor(from) }); i >= 0 {
		return binaries[i], nil
	}
	return binaries[len(binaries)-1], nil
}

// soleMember is the identity of a cluster of one that only holds a backup's data.
func soleMember(peerURL string) etcd.Identity {
	return etcd.Identity{Name: "backup", Token: "backup", Peers: map[cluster.Name]string{"backup": peerURL}}
}

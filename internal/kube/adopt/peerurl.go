package adopt

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
)

// externalHost returns the host of the first URL that is neither loopback nor a wildcard, or "".
func externalHost(urls ...string) string {
	for _, url := range urls {
		switch e, err := parseURL(url); {
		case err != nil || e.host == "localhost" || cluster.IsLocal(e.addr) || e.addr.IsUnspecified():
		case e.host != "":
			return string(e.host)
		default:
			return e.addr.String()
		}
	}
	return ""
}

// CheckPeerURL refuses a sole member whose peer URL is localhost by accident, as it is after a manual restore. The
// agent would take that for the master's address. given is the value of --address, if any.
func (m *Member) CheckPeerURL(given netip.Addr) error {
	listed := m.Self.URL(m.Schemes.Peer, m.Self.Real.Peer)
	if len(m.Nodes) > 1 || externalHost(listed) != "" {
		return nil
	}
	host := externalHost(slices.Concat(m.advertised, etcd.List(m.flags["listen-client-urls"]))...)
	var wanted string
	for _, url := range etcd.List(m.flags["initial-advertise-peer-urls"] + "," + m.flags["listen-peer-urls"]) {
		if externalHost(url) != "" {
			wanted = cmp.Or(wanted, url)
		}
	}
	switch {
	case given.IsValid() && !cluster.IsLocal(given) && (!m.Self.ByName || host != ""):
		host = given.String()
	case host == "" || m.flags != nil && wanted == "": // It was set up to have no peers.
		return nil
	}
	wanted = cmp.Or(wanted, string(m.Schemes.Peer)+"://"+net.JoinHostPort(host, strconv.Itoa(int(m.Self.Real.Peer))))
	return fmt.Errorf("etcd lists %s at %s, as after a restore by hand, and no other master could reach it there: %s",
		m.Self.Name, listed, m.PeerURLCure(wanted))
}

// PeerURLCure returns the instructions for changing the member's peer URL.
func (m *Member) PeerURLCure(peerURL string) string {
	endpoint := mainURL(m.advertised)
	words, tlsFlags := []string{"etcdctl", "--endpoints", endpoint}, [3]string{"--cacert", "--cert", "--key"}
	api, update := "ETCDCTL_API=3 ", []string{"member", "update", m.id.String(), "--peer-urls", peerURL}
	if m.DataVersion.IsV2() {
		api, tlsFlags, update = "", [3]string{"--ca-file", "--cert-file", "--key-file"}, slices.Delete(update, 3, 4)
	}
	var also string
	if f := m.TLS; f != nil && strings.HasPrefix(endpoint, "https:") {
		cert, key := f.ServerCert, f.ServerKey
		kubeadmClient := filepath.Join(filepath.Dir(cert), "healthcheck-client")
		if _, err := os.Stat(kubeadmClient + ".key"); err == nil {
			cert, key = kubeadmClient+".crt", kubeadmClient+".key"
		}
		words = append(words, tlsFlags[0], cmp.Or(f.ClientCA, f.ServerCert), tlsFlags[1], cert, tlsFlags[2], key)
	} else if strings.HasPrefix(endpoint, "https:") {
		also = fmt.Sprintf(", adding a client's %s", cluster.List(tlsFlags[:]))
	}
	return fmt.Sprintf(`while its etcd is running, run "%s%s"%s`, api, shellCommand(append(words, update...)...), also)
}

// shellCommand quotes words for a POSIX shell, and joins them.
func shellCommand(words ...string) string {
	for i, word := range words {
		if quoted, err := syntax.Quote(word, syntax.LangPOSIX); err == nil {
			words[i] = quoted
		}
	}
	return strings.Join(words, " ")
}

package pki

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

const (
	// agentUser is the user that etcd allows everything once its own authentication is on.
	agentUser = "root"
	// Certificates count time in whole seconds, and are renewed half way. So half of minLifetime must be a second.
	minLifetime = 2 * time.Second
)

// Files are the paths for etcd's TLS flags. They never change, and hold plain PEM.
type Files = cluster.TLSFiles

// State describes what is in [Files]. The fingerprints depend on nothing else, so they outlast a
// restart of the agent.
type State struct {
	LeafExpiry time.Time // when the first of the member's two certificates expires
	CAExpiry   time.Time // when the first of the two signing CAs expires
	Leaf       string    // changes with the certificates, which etcd rereads from 3.2 on
	Trust      string    // changes with the trusted bundles, which a running etcd does not reread
	// NotForLocalhost is true if a client that has dialled 127.0.0.1 would refuse the server certificate.
	NotForLocalhost bool

	// The rest is zero for certificates that are borrowed. CAs is up to date even after an error.
	CAs cluster.CAs
	// GossipKeys are those for the present step of any rotation. The first is for sending, and all are for receiving.
	GossipKeys    [][]byte
	nextClientCAs []*x509.Certificate
}

// Keeper keeps one member's certificates current. It is safe for concurrent use.
type Keeper struct {
	pkiDir               string
	files                Files
	server, peer, client profile

	mu       sync.Mutex // held for a whole Refresh; guards the next three
	state    State
	fellows  []string
	rotation cluster.Rotation

	agent atomic.Pointer[credentials] // not guarded by mu, so that no handshake waits for the disk
}

// NewKeeper reads the CAs in pkiDir and makes sure that leafDir holds good certificates for id,
// each valid for lifetime or until its CA expires.
func NewKeeper(pkiDir, leafDir string, id Identity, lifetime time.Duration) (*Keeper, error) {
	if id.Name == "" {
		return nil, errors.New("a member's certificates need its name")
	}
	if lifetime < minLifetime {
		return nil, fmt.Errorf("a certificate lifetime of %s is too short: use at least %s", lifetime, minLifetime)
	}
	leafDir, err := filepath.Abs(leafDir) // etcd may run in another directory
	if err != nil {
		return nil, err
	}
	in := func(name string) string { return filepath.Join(leafDir, name) }
	k := &Keeper{
		pkiDir: pkiDir,
		files: Files{
			PeerCA: in("peer-ca.crt"), PeerCert: in("peer.crt"), PeerKey: in("peer.key"),
			ClientCA: in("client-ca.crt"), ServerCert: in("server.crt"), ServerKey: in("server.key"),
		},
		server: memberProfile(id, lifetime), fellows: id.Fellows, rotation: id.Rotation,
		client: clientProfile(agentUser, lifetime).naming(id.AgentHosts),
	}
	id.Name = cmp.Or(id.PeerName, id.Name)
	k.peer = memberProfile(id, lifetime)
	k.agent.Store(&credentials{})
	if _, err := k.Refresh(time.Now()); err != nil {
		return nil, err
	}
	return k, nil
}

// Files returns the paths for etcd's TLS flags.
func (k *Keeper) Files() Files { return k.files }

// Follow replaces [Identity.Fellows] and [Identity.Rotation] from the next Refresh on.
func (k *Keeper) Follow(fellows []string, rotation cluster.Rotation) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.fellows, k.rotation = fellows, rotation
}

// Refresh rereads the CAs, and reissues any certificate that is past half its life, lost, for
// another identity, or from a CA that no longer signs. It writes only what changes, and nothing
// unless both CAs are usable. With an error it returns the last good State.
func (k *Keeper) Refresh(now time.Time) (State, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	dir, follows := loadDirectory(k.pkiDir, now), k.state.CAs.Follows
	state, err := k.refresh(dir, now)
	if err == nil {
		k.state, follows = state, k.rotation
	}
	k.state.CAs = dir.describe()
	k.state.CAs.Follows = follows
	return k.state, err
}

func (k *Keeper) refresh(dir directory, now time.Time) (State, error) {
	cas, err := dir.at(k.rotation)
	if err != nil {
		return State{}, err
	}
	peers, clients := cas.peers, cas.clients
	peer, err := peers.renew(readLeaf(k.files.PeerCert, k.files.PeerKey), k.peer, now)
	if err != nil {
		return State{}, err
	}
	saved := readLeaf(k.files.ServerCert, k.files.ServerKey)
	if saved.cert != nil && saved.cert.NotBefore.Before(peer.cert.NotBefore) {
		saved.cert = nil // renew both together, since only a new peer certificate restarts an etcd that cannot reread them
	}
	server, err := clients.renew(saved, k.server.naming(k.fellows), now)
	if err != nil {
		return State{}, err
	}
	cross, err := cas.crossChain(saved.chain, now)
	if err != nil {
		return State{}, err
	}
	server.chain = append(server.chain, cross...)
	agent, err := clients.renew(k.agent.Load().leaf, k.client, now)
	if err != nil {
		return State{}, err
	}
	// This comes before the files, so that a full disk cannot shut the agent out of etcd, and so
	// that the agent trusts a new CA before etcd presents a certificate from it.
	k.agent.Store(&credentials{leaf: agent, roots: poolOf(clients.bundle...)})

	if err := save(peers, peer, k.files.PeerCA, k.files.PeerCert, k.files.PeerKey); err != nil {
		return State{}, err
	}
	if err := save(clients, server, k.files.ClientCA, k.files.ServerCert, k.files.ServerKey); err != nil {
		return State{}, err
	}
	state := State{
		GossipKeys: cas.gossip,
		LeafExpiry: earlier(peer.cert.NotAfter, server.cert.NotAfter),
		CAExpiry:   earlier(peers.cert.NotAfter, clients.cert.NotAfter),
		// The server certificate is left out: it changes with the other members' names, which is not worth a restart of etcd.
		// It never expires before the peer certificate.
		Leaf:  fingerprint(peer.cert, clients.cert),
		Trust: fingerprint(slices.Concat(peers.bundle, clients.bundle)...),
	}
	if cas.next != nil {
		// The suffix restarts etcd even if it has trusted the new CAs all along. Its clients then reconnect, which shows
		// what certificates they use.
		state.nextClientCAs, state.Trust = cas.next.bundle, state.Trust+" and next"
	}
	return state, nil
}

// readLeaf returns as much of a saved leaf as is usable; the rest can be made again.
func readLeaf(certPath, keyPath string) leaf {
	var l leaf
	if certs, err := readFile(certPath, parseChain); err == nil {
		l.cert, l.chain = certs[0], certs[1:]
	}
	if keys, err := readFile(keyPath, parseKeys); err == nil {
		l.key = keys[0]
	}
	return l
}

// save brings one side's three files up to date.
func save(a authority, l leaf, caPath, certPath, keyPath string) error {
	key, err := encodeKey(l.key)
	if err != nil {
		return err
	}
	if err := update(caPath, encodeCertificates(a.bundle...)); err != nil {
		return err
	}
	if err := update(keyPath, key); err != nil {
		return err
	}
	return update(certPath, append(encodeCertificates(l.cert), encodeCertificates(l.chain...)...))
}

func update(path string, data []byte) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	err := os.MkdirAll(filepath.Dir(path), 0o700)
	if err == nil {
		err = disk.WriteFile(path, data)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", path, disk.Cause(err))
	}
	return nil
}

func fingerprint(certs ...*x509.Certificate) string {
	sum := sha256.Sum256(encodeCertificates(certs...))
	return hex.EncodeToString(sum[:6])
}

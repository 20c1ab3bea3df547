package kops

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcd-pilot/etcd-pilot/internal/pki"
)

// etcd-manager is not ours to ship. What stands in for it here does its part on one master: it attaches the volume, keeps
// the members' names in its hosts file, and starts etcd from its state file, with the same paths and variables.

// field returns the values of one field of a protobuf message.
func field(message []byte, number protowire.Number) (values [][]byte) {
	for len(message) > 0 {
		found, kind, size := protowire.ConsumeField(message)
		if _, _, tag := protowire.ConsumeTag(message); found == number && kind == protowire.BytesType {
			value, _ := protowire.ConsumeBytes(message[tag:])
			values = append(values, value)
		}
		message = message[size:]
	}
	return values
}

func with(number protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(parts...))
}

func (c *etcdCluster) peerURL(zone string) string {
	return fmt.Sprintf("%s://%s-%s%s:%d", c.scheme(), c.name, zone, suffix, c.peer)
}

// seedAsManager writes the volumes' state and the store as etcd-manager does for a new cluster. Given a directory with
// what it really wrote, it takes the state and the backups from there.
func (c *etcdCluster) seedAsManager(version, recorded string) {
	var members []byte
	for _, zone := range zones {
		members = append(members, with(7, with(1, []byte(c.name+"-"+zone)), with(2, []byte(c.peerURL(zone))))...)
	}
	state := slices.Concat(with(2, with(5, []byte("-lB7TTbjcOCEJ2PU3LPi_"+c.key)), members), with(3, []byte(version)))
	c.setSpec(version)
	c.put("control/etcd-cluster-created", `{"timestamp":1767323045000000000}`)
	if recorded != "" {
		var err error
		state, err = os.ReadFile(filepath.Join(recorded, "v3", "state"))
		must(c.t, err)
		store := os.DirFS(filepath.Join(recorded, "v3", "store"))
		must(c.t, fs.WalkDir(store, ".", func(path string, _ fs.DirEntry, err error) error {
			if content, isDir := fs.ReadFile(store, path); isDir == nil {
				c.put(path, string(content))
			}
			return err
		}))
	}
	for _, d := range c.volumes {
		c.write(filepath.Join(d.dir, "state"), string(state))
	}
}

func startManager(m *master, c *etcdCluster) {
	d, name := c.volumes[m.zone], c.name+"-"+m.zone
	m.instance.Attach(d.id, "/dev/xvd"+c.key[:1])
	state, err := os.ReadFile(filepath.Join(d.dir, "state"))
	must(m.t, err)
	members := field(state, 2)[0]
	token, version := string(field(members, 5)[0]), string(field(state, 3)[0])
	if !slices.ContainsFunc(field(members, 7), func(node []byte) bool { return string(field(node, 1)[0]) == name }) {
		m.t.Fatalf("the state of %s does not list it", name)
	}
	var peers []string
	for _, zone := range zones {
		peers = append(peers, c.name+"-"+zone+"="+c.peerURL(zone))
	}
	base := "/rootfs/mnt/master-" + d.id
	env := strings.Fields(fmt.Sprintf(`ETCD_NAME=%[1]s ETCD_DATA_DIR=%[2]s/data/%[3]s ETCD_INITIAL_CLUSTER_TOKEN=%[3]s
		ETCD_INITIAL_CLUSTER=%[4]s ETCD_INITIAL_ADVERTISE_PEER_URLS=%[5]s ETCD_LISTEN_PEER_URLS=%[6]s://0.0.0.0:%[7]d
		ETCD_LISTEN_CLIENT_URLS=%[6]s://0.0.0.0:%[8]d ETCD_ADVERTISE_CLIENT_URLS=%[6]s://%[1]s%[9]s:%[8]d`,
		name, base, token, strings.Join(peers, ","), c.peerURL(m.zone), c.scheme(), c.peer, c.client, suffix))
	if c.TLS != nil {
		m.issueAsManager(c, name, filepath.Join(d.dir, "pki", token))
		env = append(env, strings.Fields(fmt.Sprintf(`ETCD_CLIENT_CERT_AUTH=true ETCD_TRUSTED_CA_FILE=%[1]s/clients/ca.crt
			ETCD_CERT_FILE=%[1]s/clients/server.crt ETCD_KEY_FILE=%[1]s/clients/server.key ETCD_PEER_CLIENT_CERT_AUTH=true
			ETCD_PEER_TRUSTED_CA_FILE=%[1]s/peers/ca.crt ETCD_PEER_CERT_FILE=%[1]s/peers/me.crt ETCD_PEER_KEY_FILE=%[1]s/peers/me.key`,
			base+"/pki/"+token))...)
	}
	p := m.startPod(c, kops130, []string{"/opt/etcd-v" + version + "/etcd"}, env...)
	m.managers = append(m.managers, p)
	m.publishNames()
}

func (m *master) issueAsManager(c *etcdCluster, name, dir string) {
	id := pki.Identity{Name: name, Hosts: []string{name + suffix, "127.0.0.1"}, Address: m.address}
	keeper, err := pki.NewKeeper(c.PKI(), m.t.TempDir(), id, time.Hour)
	must(m.t, err)
	f := keeper.Files()
	for to, from := range map[string]string{
		"clients/ca.crt": f.ClientCA, "clients/server.crt": f.ServerCert, "clients/server.key": f.ServerKey,
		"peers/ca.crt": f.PeerCA, "peers/me.crt": f.PeerCert, "peers/me.key": f.PeerKey,
	} {
		content, err := os.ReadFile(from)
		must(m.t, err)
		m.write(filepath.Join(dir, to), string(content))
	}
}

// publishNames brings the hosts file of every etcd-manager up to date, as its own polling of EC2 would.
func (w *world) publishNames() {
	hosts := "127.0.0.1 localhost\n"
	for zone, m := range w.masters {
		for _, c := range w.clusters {
			hosts += fmt.Sprintf("%s\t%s-%s%s\n", m.address, c.name, zone, suffix)
		}
	}
	for _, p := range w.managers {
		w.write(p.dir+"/hosts", hosts)
	}
}

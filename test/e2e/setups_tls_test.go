package e2e

import (
	"crypto/tls"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

// A stopped unit's flags are unknown, so the agent goes by the files beside its CA.
func TestSetupAUnitWithCfsslsFiles(t *testing.T) {
	if !isolated(t) {
		return
	}
	m, _ := soleSecureMaster(t)
	m.flags["listen-client-urls"] += ",https://127.0.0.1:2379"
	m.clients = append(m.clients, oldClient{url: "https://127.0.0.1:2379", tls: m.TLS})
	stop := m.runUnit()
	m.servesItsClients()
	stop()
	for from, to := range map[string]string{"ca.crt": "ca.pem", "ca.key": "ca-key.pem", "server.crt": "server.pem"} {
		must(t, os.Rename(m.in("pki/"+from), m.in("pki/"+to)))
	}

	m.give("--adopt-data-dir", m.in("etcd"), "--pki-dir", m.in("new"))
	if said := m.refusal("ca.pem and ca-key.pem"); strings.Contains(said, "pki init") {
		t.Fatalf("a new CA is offered: %s", said)
	}
	time.Sleep(time.Second) // a certificate's times are whole seconds
	m.run("pki", "init", "--pki-dir", m.in("new"))
	m.refusal("is newer than the member", "ca.pem and ca-key.pem")
	m.give("--pki-dir", m.in("pki"))
	m.adopt()
	m.warns(cluster.CodeListenURLsUnknown, "--listen-client-url")
	m.throughTheForwarder(etcd35, "restore", "latest", "--yes")

	m.give("--listen-client-url", "https://127.0.0.1:2379", "--listen-client-url", "https://"+secondIP+":4001",
		"--cert-name", "etcd.example.test")
	byName := m.TLS.Clone()
	byName.ServerName = "etcd.example.test"
	m.clients = append(m.clients, oldClient{url: "https://" + secondIP + ":4001", tls: m.TLS},
		oldClient{url: m.URL(), tls: byName, overHTTP: true})
	m.restart(m.Agent)
	m.run("wait")
	m.servesItsClients()
	equal(t, "being asked for the flag still", m.status().Problems.Has(cluster.CodeListenURLsUnknown), false)
}

// With nothing beside its CAs, the agent goes by the member that still runs.
func TestSetupAUnitWhosePeersHaveTheirOwnCA(t *testing.T) {
	if !isolated(t) {
		return
	}
	w, ca := secureWorld(t)
	w.run("init", "--members", "2", "--version", etcd35)
	a, b, peers := w.newMaster(etcd35, nodeIP, ca, ca), w.newMaster(etcd35, secondIP, ca, ca), w.authority("peers", nil)
	both := a.flags["initial-cluster"] + "," + b.flags["initial-cluster"]
	for _, m := range []*master{a, b} {
		m.flags["initial-cluster"], m.flags["peer-trusted-ca-file"] = both, m.writeFile(m.in("pki/peers.crt"), string(peers.chain))
		m.savePair(w.leaf(peers, "member", nodeIP, secondIP, "127.0.0.1"), m.in("pki/peer.crt"), m.in("pki/peer.key"))
	}
	stop := a.runUnit()
	b.runUnit()
	a.servesItsClients()
	stop()
	a.savePair(ca, a.in("cas/ca.pem"), a.in("cas/ca-key.pem"))
	a.give("--adopt-data-dir", a.in("etcd"), "--pki-dir", a.in("cas"))
	a.refusal("etcd-b and this agent do not trust each other", "etcd-clients-ca, etcd-peers-ca and etcd-manager-ca")
	for name, c := range map[string]*certificate{"etcd-clients-ca": ca, "etcd-peers-ca": peers, "etcd-manager-ca": peers} {
		a.savePair(c, a.in("cas/"+name+".crt"), a.in("cas/"+name+".key"))
	}
	w.start(a.Agent)
	w.becomes(cluster.Forming, cluster.CodeAdoptionIncomplete, "etcd-b")
	a.servesItsClients()
}

// A unit that the agent has seen running is known as well as a pod.
func TestSetupAUnitThatWasSeenRunning(t *testing.T) {
	if !isolated(t) {
		return
	}
	m, _ := soleSecureMaster(t)
	m.mountDisk(m.in("log-disk"))
	m.flags["listen-client-urls"] += ",http://127.0.0.1:2379,http://" + secondIP + ":4001"
	m.flags["wal-dir"], m.flags["snapshot-count"] = inPod+"/log-disk/wal", "12345"
	m.clients = append(m.clients, oldClient{url: "http://127.0.0.1:2379"}, oldClient{url: "http://" + secondIP + ":4001"})
	stop := m.runUnit()
	m.servesItsClients()
	m.give("--adopt-data-dir", m.in("etcd"), "--listen-localhost")
	m.refusal("stop that etcd")
	m.servesItsClients()
	stop()
	m.adopt()
	m.throughTheForwarder(etcd35, "restore", "latest", "--yes")
	m.loseDataDir()
	contains(t, m.etcdCommand(), "--snapshot-count=12345", "--wal-dir="+m.in("log-disk/wal"), "--cert-file="+m.in("pki/server.crt"))
}

func TestSetupAnIntermediateCA(t *testing.T) {
	if !isolated(t) {
		return
	}
	w, root := secureWorld(t)
	issuer := w.authority("issuer", root)
	w.TLS = w.clientOf(root, issuer, "kube-apiserver")
	w.run("init", "--members", "1", "--version", etcd35)
	m := w.newMaster(etcd35, nodeIP, root, issuer)
	must(t, os.Remove(m.in("pki/ca.key"))) // a root's key is kept offline
	m.runPod()
	m.servesItsClients()
	m.follow(m.refusal("pki gossip-key"))
	m.adopt()

	// The agent can issue from the intermediate, to clients that trust only the root.
	m.writeFile(m.in("pki/ca.key"), string(issuer.keyPEM()))
	m.writeFile(m.in("pki/ca.crt"), string(root.chain)+string(issuer.chain))
	m.issueFromNowOn()
	m.run("backup", "now")
}

func TestSetupOnlyRSASuitesAndAnExtraName(t *testing.T) {
	if !isolated(t) {
		return
	}
	m, ca := soleSecureMaster(t)
	m.flags["cipher-suites"] = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"
	old := m.TLS.Clone()
	old.MaxVersion, old.ServerName = tls.VersionTLS12, serviceName
	// Some clients are of a second CA, which is not in the agent's directory.
	second := m.authority("second", nil)
	m.flags["trusted-ca-file"] = inPod + "/pki/bundle.crt"
	m.writeFile(m.in("pki/bundle.crt"), string(ca.chain)+string(second.chain))
	m.clients = append(m.clients, oldClient{url: m.URL(), tls: old, overHTTP: true},
		oldClient{url: m.URL(), tls: m.clientOf(ca, second, "calico")})
	m.runPod()
	m.servesItsClients()
	m.adopt()

	server := m.readFile(m.in("pki/server.crt"))
	m.Kill()
	must(t, os.Remove(m.in("pki/server.crt")))
	m.refusal("more CAs for clients", "append the others")
	m.writeFile(m.in("pki/ca.crt"), m.readFile(m.in("pki/bundle.crt")))
	must(t, os.Remove(m.in("pki/bundle.crt"))) // the old files need not be there for it
	m.start(m.Agent)
	m.run("wait")
	m.servesItsClients()

	// Nor do files count that turn up in their place.
	m.writeFile(m.in("pki/bundle.crt"), string(m.authority("another cluster's", nil).chain))
	m.writeFile(m.in("pki/server.crt"), server)
	m.restart(m.Agent)
	m.run("wait")
	m.servesItsClients()
	must(t, os.Remove(m.in("pki/server.crt")))
	m.loseDataDir()
	contains(t, m.etcdCommand(), "pilot-pki/server.crt")
}

func TestSetupAuthenticationIsOn(t *testing.T) {
	if !isolated(t) {
		return
	}
	m, ca := soleSecureMaster(t)
	m.runPod()
	m.servesItsClients()
	client, ctx := m.v3()
	_, err := client.RoleAdd(ctx, "root")
	for _, user := range []string{"root", "kube-apiserver"} {
		_, addErr := client.UserAdd(ctx, user, "a password")
		_, grantErr := client.UserGrantRole(ctx, user, "root")
		err = errors.Join(err, addErr, grantErr)
	}
	_, enableErr := client.AuthEnable(ctx)
	must(t, errors.Join(err, enableErr))

	// Without the CA's key, the agent needs a certificate for the user root.
	must(t, os.Remove(m.in("pki/ca.key")))
	m.follow(m.refusal("pki gossip-key"))
	m.refusal("there would be no backups", m.in("pki/root-client.crt"))
	m.savePair(m.leaf(ca, "root"), m.in("pki/root-client.crt"), m.in("pki/root-client.key"))
	m.adopt()

	// With it, the agent makes one, while etcd keeps the certificates that it had.
	must(t, os.Remove(m.in("pki/root-client.crt")))
	m.writeFile(m.in("pki/ca.key"), string(ca.keyPEM()))
	m.restart(m.Agent)
	m.run("wait")
	m.run("restore", m.run("backup", "now"), "--yes")
	m.servesItsClients()
	contains(t, m.etcdCommand(), "--cert-file="+m.in("pki/server.crt"))
}

func TestSetupNoCAKeyOnTheMasters(t *testing.T) {
	if !isolated(t) {
		return
	}
	w, ca := secureWorld(t)
	w.run("init", "--members", "2", "--version", etcd35)
	a, b := w.newMaster(etcd35, nodeIP, ca, ca), w.newMaster(etcd35, secondIP, ca, ca)
	both := a.flags["initial-cluster"] + "," + b.flags["initial-cluster"]
	for _, m := range []*master{a, b} {
		m.flags["initial-cluster"] = both
		// on one machine, a peer dials from the address that it dials
		m.savePair(w.leaf(ca, "member", nodeIP, secondIP), m.in("pki/peer.crt"), m.in("pki/peer.key"))
		must(t, os.Remove(m.in("pki/ca.key")))
		m.runPod()
	}
	a.servesItsClients()
	said := a.refusal("copy " + a.in("pki/gossip.key"))
	if strings.Contains(said, "etcd-manager") {
		t.Fatalf("a file of kops' is asked for: %s", said)
	}
	a.follow(said)
	w.writeFile(b.in("pki/gossip.key"), w.readFile(a.in("pki/gossip.key")))
	w.start(a.Agent, b.Agent)
	w.run("wait")
	w.run("backup", "now")
	a.servesItsClients()
	b.servesItsClients()
}

func TestSetupClientsWithoutCertificates(t *testing.T) {
	if !isolated(t) {
		return
	}
	m, _ := soleSecureMaster(t)
	delete(m.flags, "trusted-ca-file")
	delete(m.flags, "client-cert-auth")
	m.clients = append(m.clients, oldClient{url: m.URL(), tls: &tls.Config{RootCAs: m.TLS.RootCAs}})
	m.runPod()
	m.servesItsClients()
	m.adopt()
	m.issueFromNowOn()
}

// A master that was never adopted serves as the adopted ones do, even if its agent was started before theirs.
func TestSetupANewMasterInherits(t *testing.T) {
	if !isolated(t) {
		return
	}
	m, ca := soleSecureMaster(t)
	m.flags["listen-client-urls"] = "https://" + nodeIP + ":4001,http://" + nodeIP + ":4011"
	m.flags["advertise-client-urls"], m.Port = "https://"+nodeIP+":4001", 4001
	m.flags["listen-metrics-urls"], m.flags["peer-cert-allowed-cn"] = "http://"+nodeIP+":2381", "member"
	m.flags["cipher-suites"], m.flags["wal-dir"] = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", inPod+"/wal"
	old := m.TLS.Clone()
	old.MaxVersion, old.ServerName = tls.VersionTLS12, serviceName
	clientsAt := func(ip string) []oldClient {
		return []oldClient{
			{url: "https://" + ip + ":4001", tls: m.TLS}, {url: "https://" + ip + ":4001", tls: old, overHTTP: true},
			{url: "http://" + ip + ":4011"},
		}
	}
	m.clients = clientsAt(nodeIP)
	m.runPod()
	m.servesItsClients()

	spare := m.newMaster(etcd35, secondIP, ca, ca)
	spare.Unnamed, spare.clients = false, clientsAt(secondIP)
	spare.mountDisk(spare.in("log-disk"))
	spare.give("--wal-dir", spare.in("log-disk"))
	m.put("control/etcd-cluster-spec", `{"memberCount": 2, "etcdVersion": "`+etcd35+`"}`)
	m.LeaderMayChange() // the spare leads until there is a cluster
	m.start(spare.Agent)
	m.logs(spare.Agent, "agent started")
	m.start(m.Agent)
	m.run("wait")
	m.servesItsClients()
	spare.servesItsClients()
	contains(t, m.log(spare.Agent), "starting over")
	contains(t, spare.etcdCommand(), "--listen-metrics-urls=http://"+secondIP+":2381", "pilot-pki/server.crt")
	spare.logsAreIn("log-disk", 1)
}

func TestSetupANewClusterWithOnlyRSASuites(t *testing.T) {
	slow(t)
	w := empty(t, rig.Options{Flags: []string{"--etcd-flag", "cipher-suites=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"}})
	must(t, w.Form(1, linked))
	old := w.TLS.Clone()
	old.MaxVersion = tls.VersionTLS12
	equal(t, "an answer over TLS 1.2", answers(old, w.Agents[0].URL()), true)
}

package undo

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
)

var shop = cluster.Scope{Namespace: "shop"}

func putBack(t *testing.T, u Undelete) string {
	t.Helper()
	says, err := u.PutBack(t.Context())
	must(t, err)
	return says
}

func planned(t *testing.T, u Undelete) Report {
	t.Helper()
	report, err := u.Plan(t.Context())
	must(t, err)
	return report
}

func refused(t *testing.T, u Undelete) string {
	t.Helper()
	_, err := u.PutBack(t.Context())
	if !errors.Is(err, ErrRefused) {
		t.Fatalf("got %v, want a refusal", err)
	}
	return err.Error()
}

func TestOnlyWhatIsGoneFromTheScopeComesBack(t *testing.T) {
	for _, version := range etcdtest.V3Versions {
		t.Run(version, func(t *testing.T) {
			c := startVersion(t, version)
			c.put("namespaces/shop", object("n"), "namespaces/shop-2", object("n2"), "configmaps/shop/in-backup", object("a"),
				"configmaps/shop/earlier", object("b"), "configmaps/shop-2/a", object("c"), "configmaps/shop/changed", object("old"))
			c.backUp()
			c.put("secrets/shop/in-journal", "k8s:enc:\x00\xff", "pods/shop/same", object("d"))
			c.remove("configmaps/shop/earlier")
			then := c.now()
			c.remove("namespaces/", "configmaps/shop/in-backup", "configmaps/shop-2/", "secrets/")
			c.put("configmaps/shop/changed", object("new"), "configmaps/shop/later", object("e"))
			u := c.undelete(shop, then)

			r := planned(t, u)
			equal(t, fmt.Sprint(r.PutBack, r.Overwrite, r.Changed, r.Unchanged, r.Warnings),
				"[ConfigMap shop/in-backup Namespace shop Secret shop/in-journal] [] [ConfigMap shop/changed] 1 []")
			equal(t, c.get("namespaces/shop").Version, 0)
			equal(t, putBack(t, u), "put back 3 objects in namespace shop (ConfigMap 1, Namespace 1, Secret 1)")
			for key, want := range map[string]string{
				"namespaces/shop": object("n"), "configmaps/shop/in-backup": object("a"), "secrets/shop/in-journal": "k8s:enc:\x00\xff",
				"configmaps/shop/changed": object("new"), "configmaps/shop/later": object("e"),
				"namespaces/shop-2": "", "configmaps/shop-2/a": "", "configmaps/shop/earlier": "",
			} {
				equal(t, key+" "+string(c.get(key).Value), key+" "+want)
			}
			equal(t, putBack(t, u), "put back 0 objects")

			u.Overwrite = true
			contains(t, putBack(t, u), "1 of them over a later value")
			equal(t, string(c.get("configmaps/shop/changed").Value), object("old"))
			equal(t, c.get("pods/shop/same").Version, 1)
			contains(t, refused(t, c.undelete(cluster.Scope{Namespace: "shpo"}, then)), "namespace shpo held nothing")
			contains(t, refused(t, c.undelete(cluster.Scope{}, then)), "needs a time, and a namespace or a prefix")
		})
	}
}

func TestAKeyThatIsCreatedAtTheLastMomentIsLeftAlone(t *testing.T) {
	c := start(t)
	c.put("deployments/shop/web", object("d"), "replicasets/shop/web-1", object("r", "Deployment web d"), "configmaps/shop/a", object("a"))
	u := c.undelete(shop, c.now())
	c.remove("")
	old, err := u.open(t.Context())
	must(t, err)
	defer old.close()
	p, err := u.compare(t.Context(), old)
	must(t, err)
	c.put("deployments/shop/web", object("new"))
	must(t, p.carryOut(t.Context()))
	equal(t, p.account(), "put back 1 object in namespace shop (ConfigMap 1); left what had been created again meanwhile: "+
		"Deployment shop/web; left out what that had owned: ReplicaSet shop/web-1")
	equal(t, string(c.get("deployments/shop/web").Value), object("new"))
}

func TestAnEncryptedObjectThatIsCollectedIsWrittenAgain(t *testing.T) {
	c := start(t)
	c.put("secrets/shop/adopted", "k8s:enc:1")
	u := c.undelete(shop, c.now())
	c.remove("")
	old, err := u.open(t.Context())
	must(t, err)
	defer old.close()
	p, err := u.compare(t.Context(), old)
	must(t, err)
	must(t, p.writeAll(t.Context(), arrange(p.writes)))
	c.remove("")
	must(t, p.writeCollected(t.Context(), p.writes))
	equal(t, string(c.get("secrets/shop/adopted").Value), "k8s:enc:1")
}

func TestLeasesAreKeptOrGrantedAgain(t *testing.T) {
	c := start(t)
	leases := map[string]clientv3.LeaseID{}
	for _, name := range []string{"ended-in-backup", "ended", "alive"} {
		lease, err := c.V3.Grant(t.Context(), 600)
		must(t, err)
		_, err = c.V3.Put(t.Context(), registry+"events/shop/"+name, object(name), clientv3.WithLease(lease.ID))
		must(t, err)
		leases[name] = lease.ID
		if name == "ended-in-backup" {
			c.backUp()
		}
	}
	then := c.now()
	_, err1 := c.V3.Revoke(t.Context(), leases["ended"])
	_, err2 := c.V3.Revoke(t.Context(), leases["ended-in-backup"])
	must(t, errors.Join(err1, err2))
	c.remove("")
	putBack(t, c.undelete(cluster.Scope{Prefix: registry + "events/"}, then))
	for name, id := range leases {
		lease, err := c.V3.TimeToLive(t.Context(), id)
		must(t, err)
		equal(t, fmt.Sprint(name, c.get("events/shop/"+name).Lease, lease.GrantedTTL), fmt.Sprint(name, int64(id), 600))
	}
}

func TestATerminatingNamespace(t *testing.T) {
	c := start(t)
	c.put("namespaces/shop", object("n"), "configmaps/shop/a", object("a"), "namespaces/stuck", terminating("s"))
	active := c.now()
	c.put("namespaces/shop", terminating("n"))
	c.now()
	c.put("namespaces/shop", terminating("n")+" ")
	c.backUp()
	tooLate := c.now()

	for _, scope := range []cluster.Scope{shop, {Prefix: registry}} {
		u := c.undelete(scope, active)
		equal(t, fmt.Sprint(planned(t, u).Terminating), "[shop]")
		contains(t, refused(t, u), "Kubernetes is deleting namespace shop")
	}
	c.remove("configmaps/", "namespaces/shop")
	_, named, _ := strings.Cut(refused(t, c.undelete(shop, tooLate)), "the last time before that is --to-time ")
	last, err := time.Parse(time.RFC3339, named)
	must(t, err)
	contains(t, refused(t, c.undelete(cluster.Scope{Prefix: registry}, last.Add(time.Millisecond))), "already being deleted")
	putBack(t, c.undelete(cluster.Scope{Prefix: registry}, last))
	equal(t, string(c.get("namespaces/shop").Value), object("n"))
}

func TestWhatCannotBeMendedIsNamed(t *testing.T) {
	c := start(t)
	c.put(
		"namespaces/shop", object("n"), string(definitions)+"/widgets.example.com", object("w"),
		string(definitions)+"/toys.example.com", object("t"),
		"example.com/widgets/shop/a", object("wa"), "example.com/toys/shop/a", object("ta"), "example.com/toys/big", object("tb"),
		"persistentvolumeclaims/shop/lost", withSpec("c1", `{"volumeName":"gone"}`),
		"persistentvolumeclaims/shop/taken", withSpec("c2", `{"volumeName":"taken"}`),
		"persistentvolumeclaims/shop/fine", withSpec("c3", `{"volumeName":"kept"}`),
		"persistentvolumes/kept", withSpec("v3", `{"claimRef":{"uid":"c3"}}`),
		"persistentvolumes/gone", withSpec("v1", `{"claimRef":{"namespace":"shop","name":"lost","uid":"c1"}}`),
		"services/specs/shop/address", withSpec("s1", `{"clusterIP":"10.0.0.1","clusterIPs":["10.0.0.1"]}`),
		"services/specs/shop/port", withSpec("s2", `{"clusterIP":"10.0.0.2","ports":[{"nodePort":30001}]}`),
		"services/specs/shop/headless", withSpec("s3", `{"clusterIP":"None","ports":[{}]}`),
		"services/endpoints/shop/port", object("e"), "endpointslices/shop/port-1", object("es", "Service port s2"),
		"deployments/shop/anew", object("d"), "replicasets/shop/ownerless", object("r", "Deployment anew d"),
		"configmaps/shop/owned", object("o", "Toy big tb"), "pods/shop/ending", terminating("p"),
	)
	then := c.now()
	c.remove("namespaces/", string(definitions)+"/widgets", "example.com/widgets/", "example.com/toys/shop/", "persistentvolumeclaims/",
		"services/", "endpointslices/", "replicasets/", "configmaps/", "pods/", "persistentvolumes/gone")
	c.put(
		"persistentvolumes/taken", withSpec("v2", `{"claimRef":{"name":"other","uid":"c9"}}`), "deployments/shop/anew", object("d2"),
		"services/specs/bank/a", withSpec("s4", `{"clusterIP":"10.0.0.1","ports":[{"nodePort":30001},{}]}`),
		"services/specs/bank/headless", withSpec("s5", `{"clusterIP":"None"}`),
	)
	warnings := planned(t, c.undelete(cluster.Scope{Prefix: registry + "pods/"}, then)).Warnings
	contains(t, warnings[0], "namespace shop is gone")
	warnings = planned(t, c.undelete(cluster.Scope{Prefix: registry + "persistentvolumes/"}, then)).Warnings
	contains(t, warnings[0], "PersistentVolume gone has lost PersistentVolumeClaim shop/lost")

	u := c.undelete(shop, then)
	warnings = planned(t, u).Warnings
	for i, want := range []string{
		"Service shop/address is left out, since Service bank/a has its address 10.0.0.1 now",
		"Service shop/port is left out, since Service bank/a has its node port 30001 now",
		"CustomResourceDefinition widgets.example.com is gone",
		"PersistentVolumeClaim shop/lost has lost PersistentVolume gone",
		`PersistentVolumeClaim shop/taken has lost PersistentVolume taken, which is now bound to another claim, "other"`,
		"created anew: ReplicaSet shop/ownerless (of Deployment anew)\n",
		"at that time: Pod shop/ending\n",
	} {
		contains(t, warnings[i]+"\n", want)
	}
	equal(t, len(warnings), 7)
	contains(t, putBack(t, u), "is taken: Service shop/address and Service shop/port")
	for key, want := range map[string]int64{
		"services/specs/shop/port": 0, "services/endpoints/shop/port": 0, "endpointslices/shop/port-1": 0,
		"services/specs/shop/headless": 1, "example.com/widgets/shop/a": 1, "persistentvolumeclaims/shop/lost": 1,
	} {
		equal(t, fmt.Sprint(key, c.get(key).Version), fmt.Sprint(key, want))
	}
}

func TestLargeValuesFitTheirTransactions(t *testing.T) {
	c := start(t)
	large := strings.Repeat("x", 1400<<10)
	c.put("a", large, "b", large[:800<<10], "c", large[:800<<10])
	then := c.now()
	c.remove("")
	equal(t, putBack(t, c.undelete(cluster.Scope{Prefix: "/"}, then)), "put back 3 keys (/registry/ 3)")
	equal(t, len(c.get("a").Value), len(large))
}

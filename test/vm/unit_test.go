package vm

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"
)

const (
	etcd2, etcd3 = "2.3.8", "3.6.17"
	units        = "etcd-pilot@main etcd-pilot@events"
	eventsAgent  = "10.77.0.1:3987"
	// curlEtcd is followed by a path on main's member.
	curlEtcd = "curl -sSf --cacert /root/client/ca.crt --cert /root/client/client.crt --key /root/client/client.key " +
		"https://10.77.0.1:2379"
	mainStore = "--store file:///var/lib/store/main"
	// The data volume is a file that is attached by hand, so that it can come late, as a cloud's does.
	attachVolume = "losetup --find /root/volume.img"
)

// Main and events have one member each. Main has its data at a mount point, and events in the default place.
func TestThePackagedUnit(t *testing.T) {
	g := boot(t)
	written := map[string]string{}
	for i := range 20 {
		written[fmt.Sprintf("/registry/pods/p%d", i)] = fmt.Sprint("value-", i)
	}

	step(t, "forms a cluster", func(t *testing.T) {
		g.run(t, `
			truncate --size 2G /root/volume.img && mke2fs -q -t ext4 -L etcd /root/volume.img && `+attachVolume+`
			mkdir -p /mnt/etcd /var/lib/store/{main,events}
			echo 'LABEL=etcd /mnt/etcd ext4 nofail,x-systemd.device-timeout=20 0 0' >> /etc/fstab
			etcd-pilot pki init --pki-dir /etc/etcd-pilot/pki
			etcd-pilot pki client --pki-dir /etc/etcd-pilot/pki --name test --out /root/client
			for cluster in main events; do
				etcd-pilot init --store file:///var/lib/store/$cluster --members 1 --version `+etcd2+`
				printf 'ETCD_PILOT_%s\n' STORE=file:///var/lib/store/$cluster NAME=$cluster-a ADDRESS=10.77.0.1 \
					DNS_SUFFIX=.guest.test ETCD_MIRROR=off >> /etc/etcd-pilot/$cluster.env
			done
			printf 'ETCD_PILOT_DATA_DIR = /mnt/etcd/ \r\n' >> /etc/etcd-pilot/main.env
			systemctl enable --now `+units+`
			etcd-pilot wait `+mainStore)
		g.awaitReady(t, mainAgent, etcd2, 1)
		g.awaitReady(t, eventsAgent, etcd2, 1)
		g.run(t, "mountpoint /mnt/etcd; test -f /mnt/etcd/pilot.json; test -f /var/lib/etcd-pilot/events/pilot.json")
		for key, value := range written {
			g.await(t, curlEtcd+"/v2/keys"+key+" -X PUT -d value="+value)
		}
	})

	step(t, "keeps writing a hosts file that is replaced", func(t *testing.T) {
		g.run(t, "grep main-a.guest.test /etc/hosts; sed -i /guest.test/d /etc/hosts")
		g.await(t, "grep -P '^10.77.0.1\\tmain-a.guest.test$' /etc/hosts")
	})

	step(t, "confines the agent", func(t *testing.T) {
		for _, dir := range []string{"/usr/bin", "/etc/etcd-pilot/pki", "/root"} {
			_, err := g.try(t, "nsenter --mount --target $(systemctl show --value -p MainPID etcd-pilot@main) touch "+dir+"/x")
			if err == nil || !strings.Contains(err.Error(), "Read-only file system") {
				t.Errorf("writing in %s: %v", dir, err)
			}
		}
	})

	step(t, "switches over", func(t *testing.T) {
		g.run(t, "echo "+etcd3+" > /var/lib/store/main/control/etcd-version")
		g.awaitReady(t, mainAgent, etcd3, 1)
		wantKeys(t, g, written)
		if restarts := g.run(t, "systemctl show --value -p NRestarts "+units+" | xargs"); restarts != "0 0" {
			t.Errorf("the agents were restarted %s times", restarts)
		}
	})

	step(t, "is upgraded by a reload", func(t *testing.T) {
		const etcdProcess = "pgrep --full -- '--name=main-[a]'"
		before := g.run(t, etcdProcess)
		g.run(t, "dpkg --install /opt/etcd-pilot.deb; systemctl reload etcd-pilot@main")
		g.await(t, "journalctl --unit etcd-pilot@main | grep 'etcd "+etcd3+" is running already'")
		g.run(t, "etcd-pilot wait "+mainStore)
		if after := g.run(t, etcdProcess); after != before {
			t.Errorf("etcd was process %s, and is %s", before, after)
		}
	})

	step(t, "waits for its volume after a reboot", func(t *testing.T) {
		const memberID = curlEtcd + `/v3/maintenance/status -d '{}' | grep -o '"member_id":"[0-9]*"'`
		before := g.await(t, memberID)
		g.reboot(t)
		g.awaitReady(t, eventsAgent, etcd2, 1)
		// The volume comes only after systemd has given up on it once.
		g.await(t, `[ "$(systemctl show --value -p NRestarts etcd-pilot@main)" -gt 0 ] || [ -n "$(ls -A /mnt/etcd)" ]`)
		if files := g.run(t, "ls -A /mnt/etcd"); files != "" {
			t.Fatalf("the agent started without its volume, and wrote %s", files)
		}
		g.run(t, attachVolume)
		g.awaitReady(t, mainAgent, etcd3, 1)
		if after := g.await(t, memberID); after != before {
			t.Errorf("the member was rebuilt: it had %s, and has %s", before, after)
		}
		wantKeys(t, g, written)
	})

	// The commands are those of docs/eject.md.
	step(t, "is ejected", func(t *testing.T) {
		g.run(t, `
			etcd-pilot eject --out plain `+mainStore+`
			cp plain/main-a.service /etc/systemd/system/etcd-main.service
			systemctl disable --now etcd-pilot@main
			systemctl enable --now etcd-main`)
		wantKeys(t, g, written)
	})
}

// wantKeys compares all that the v3 API holds.
func wantKeys(t *testing.T, g guest, want map[string]string) {
	t.Helper()
	var reply struct{ KVs []struct{ Key, Value []byte } }
	must(t, json.Unmarshal([]byte(g.await(t, curlEtcd+`/v3/kv/range -d '{"key": "AA==", "range_end": "AA=="}'`)), &reply))
	got := map[string]string{}
	for _, kv := range reply.KVs {
		got[string(kv.Key)] = string(kv.Value)
	}
	if !maps.Equal(got, want) {
		t.Errorf("etcd holds %v, want %v", got, want)
	}
}

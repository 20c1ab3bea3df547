package vm

import (
	"fmt"
	"net/http/httptest"
	"net/netip"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/test/cloud"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

const (
	instanceAddress = "10.77.1.10"
	// awsInGuest leads, through ssh, to the test's EC2 and instance metadata.
	awsInGuest = "127.0.0.1:8169"
)

// onEC2 is a guest that takes itself for an instance. Its EBS volumes are loop devices.
type onEC2 struct {
	guest
	cloud    *cloud.Cloud
	instance *cloud.Instance
	// env has the variables that lead to the test's AWS.
	env []string
}

func bootOnEC2(t *testing.T) onEC2 {
	g := onEC2{cloud: cloud.Start(t), guest: boot(t), env: cloud.Env("http://" + awsInGuest)}
	g.instance = g.cloud.RunInstance("a", netip.MustParseAddr(instanceAddress))
	server := httptest.NewServer(g.instance)
	t.Cleanup(server.Close)
	route := awsInGuest + ":" + server.Listener.Addr().String()
	tunnel := exec.Command("ssh", "-F", g.file("ssh_config"), "-S", "none", "-N", "-R", route, "guest")
	tunnel.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, tunnel.Start())
	t.Cleanup(func() { _, _ = tunnel.Process.Kill(), tunnel.Wait() })
	g.run(t, "ip address add "+instanceAddress+"/24 dev masters; modprobe loop; mkdir -p /dev/disk/by-id")
	g.await(t, "curl -s http://"+awsInGuest+"/latest/")
	return g
}

// newVolume makes a volume whose device is the one that a script prints, under the name that it has on an instance with NVMe.
func (g onEC2) newVolume(t *testing.T, script string, tags ...string) (id, device string) {
	id, device = g.cloud.CreateVolume("a", tags...), g.run(t, script)
	g.run(t, fmt.Sprintf("ln -s %s /dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_%s", device, strings.Replace(id, "-", "", 1)))
	return id, device
}

// loopDevice returns a script that makes a device. Fill is a command that puts something in the file $f.
func loopDevice(size, fill string) string {
	return fmt.Sprintf("f=$(mktemp -p /root); truncate --size %s $f; { %s; } >&2; losetup --show --find $f", size, fill)
}

func TestVolumes(t *testing.T) {
	if !*enabled || *keep != "" {
		t.Skip("needs qemu and a guest of its own: run make test-vm, without -keep")
	}
	if !testenv.OwnNetwork(t, "-vm") {
		return
	}
	g := bootOnEC2(t)
	step(t, "leaves alone what is not blank", g.leavesDataAlone)
	step(t, "formats random bytes", g.formatsRandomBytes)
	step(t, "in a unit", g.mountsForAUnit)
	step(t, "in the pod of kops", g.mountsForAPod)
}

func (g onEC2) leavesDataAlone(t *testing.T) {
	const ext4 = "mke2fs -q -t ext4 -d /opt/guest $f"
	for i, c := range []struct{ device, refusal string }{
		{loopDevice("20M", ext4+"; wipefs --all $f"), "is not formatted because it holds data"},
		{loopDevice("20M", "head -c 1M /dev/urandom | dd of=$f conv=notrunc"), "is not formatted because it holds data"},
		{loopDevice("20M", "mkswap $f"), `holds "swap"`},
		{loopDevice("20M", `printf '\x83\0\0\0\0\x08\0\0\0\x10' | dd of=$f bs=1 seek=450 conv=notrunc
			printf '\x55\xaa' | dd of=$f bs=1 seek=510 conv=notrunc`), "has a partition table"},
		{"echo /dev/vda", "is the root disk"},
	} {
		_, device := g.newVolume(t, c.device, fmt.Sprint("case=", i))
		checksum := fmt.Sprintf("[ %s = /dev/vda ] || md5sum %[1]s", device)
		before := g.run(t, checksum)
		_, err := g.try(t, fmt.Sprintf("%s etcd-pilot mount-volume --data-dir /mnt/case --volume-tag case=%d", strings.Join(g.env, " "), i))
		if err == nil || !strings.Contains(err.Error(), c.refusal) || g.run(t, checksum) != before {
			t.Errorf("want %q, and the device unchanged: %v", c.refusal, err)
		}
		g.instance.Detach()
	}
}

// A new encrypted volume may read as random bytes.
func (g onEC2) formatsRandomBytes(t *testing.T) {
	_, device := g.newVolume(t, loopDevice("8M", "head -c 8M /dev/urandom > $f"), "case=random")
	g.run(t, fmt.Sprintf(`%s etcd-pilot mount-volume --data-dir /mnt/case --volume-tag case=random
		[ "$(findmnt -no SOURCE /mnt/case)" = %s ]; umount /mnt/case`, strings.Join(g.env, " "), device))
	g.instance.Detach()
}

func (g onEC2) mountsForAUnit(t *testing.T) {
	_, device := g.newVolume(t, loopDevice("1G", "true"), "etcd-cluster=main", "etcd-member=m1")
	g.run(t, `
		etcd-pilot pki init --pki-dir /etc/etcd-pilot/pki
		etcd-pilot init --store file:///var/lib/store/main --members 1 --version `+etcd3+`
		printf 'ETCD_PILOT_%s\n' STORE=file:///var/lib/store/main ADDRESS=10.77.0.1 DATA_DIR=/mnt/etcd \
			VOLUME_TAG=etcd-cluster=main VOLUME_NAME_TAG=etcd-member >> /etc/etcd-pilot/main.env
		printf '%s\n' `+strings.Join(g.env, " ")+` >> /etc/etcd-pilot/main.env
		mkdir -p /mnt/etcd
		systemctl start --no-block etcd-pilot@main`)
	g.await(t, "journalctl --unit etcd-pilot@main | grep 'must not run on the root disk'")
	g.run(t, "systemctl enable etcd-pilot-volume@main")
	g.awaitReady(t, mainAgent, etcd3, 1)
	g.run(t, `[ "$(findmnt -no SOURCE /mnt/etcd)" = `+device+` ]; grep '"name":"m1"' /mnt/etcd/pilot.json; systemctl stop etcd-pilot@main`)
}

func (g onEC2) mountsForAPod(t *testing.T) {
	id, device := g.newVolume(t, loopDevice("1G", "true"), "k8s.io/etcd/events=a/a")
	dir, agent, etcd := "/mnt/master-"+id, instanceAddress+":3982", "curl -sSf http://127.0.0.1:4002/v3/kv/"
	g.run(t, `
		etcd-pilot init --store file:///var/lib/store/events --members 1 --version `+etcd3+`
		touch /var/log/etcd-events.log /root/hosts
		systemctl start containerd
		ctr images import /opt/etcd-pilot.tar`)
	// The container has kops' mounts and privileges. Like kops' /rootfs, this one has no mount propagation.
	start := fmt.Sprintf(`ctr run --detach --null-io --privileged --env %s \
		--with-ns pid:/proc/1/ns/pid --with-ns network:/proc/1/ns/net \
		--mount type=bind,src=/,dst=/rootfs,options=rbind:rprivate --mount type=bind,src=/root/hosts,dst=/etc/hosts,options=bind \
		--mount type=bind,src=/etc/etcd-pilot/pki,dst=/etc/kubernetes/pki/etcd-manager,options=bind \
		--mount type=bind,src=/var/log/etcd-events.log,dst=/var/log/etcd.log,options=bind \
		--mount type=bind,src=/opt/%s,dst=/opt/etcd-v%[2]s,options=bind "$(ctr images list --quiet | grep etcd-pilot)" events \
		/go-runner --log-file=/var/log/etcd.log --also-stdout /ko-app/etcd-manager --backup-store=file:///rootfs/var/lib/store/events \
		--client-urls=http://__name__:4002 --cluster-name=etcd-events --containerized=true --dns-suffix=.internal.c.example.com \
		--etcd-insecure=true --grpc-port=3997 --peer-urls=http://__name__:2381 --quarantine-client-urls=http://__name__:3995 --v=6 \
		--volume-name-tag=k8s.io/etcd/events --volume-provider=aws --volume-tag=k8s.io/etcd/events`, strings.Join(g.env, " --env "), etcd3)
	stop := func() {
		g.run(t, "ctr tasks kill events")
		g.await(t, "ctr containers delete events")
	}
	t.Cleanup(func() {
		if log, _ := g.try(t, "grep -v '^{' /var/log/etcd-events.log | tail -n 30"); t.Failed() {
			t.Log(log)
		}
	})

	g.run(t, start)
	g.awaitReady(t, agent, etcd3, 1)
	g.run(t, etcd+`put -d '{"key": "a2V5", "value": "a2VwdA=="}'; test -f `+dir+"/pilot.json")

	// The pod restarts, and finds the volume mounted.
	stop()
	g.run(t, start)
	g.await(t, etcd+`range -d '{"key": "a2V5"}' | grep a2VwdA==`)

	// The volume comes to a new master larger, and in need of a check.
	stop()
	g.run(t, fmt.Sprintf(`umount %s; rmdir %[1]s; debugfs -w -R 'ssv state 0' %s
		truncate --size 2G "$(losetup -nO BACK-FILE %[2]s)"; losetup --set-capacity %[2]s`, dir, device))
	g.run(t, start)
	g.await(t, etcd+`range -d '{"key": "a2V5"}' | grep a2VwdA==`)
	g.run(t, fmt.Sprintf(`[ "$(df --output=size --block-size=1M %s | tail -n 1)" -gt 1900 ]
		dumpe2fs -h %s | grep 'Filesystem state: *clean$'`, dir, device))
}

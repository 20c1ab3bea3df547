package volume

import (
	"encoding/xml"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestOnlyZerosAndRandomBytesAreBlank(t *testing.T) {
	const small, large = 8 << 20, 20 << 30
	random := make([]byte, small)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(random)
	for _, c := range []struct {
		name     string
		size, at int64
		content  []byte
		blank    bool
	}{
		{"zeros", large, 0, nil, true},
		{"a new encrypted volume", small, 0, random, true},
		{"a compressed archive", large, 0, random, false},
		{"a compressed archive further in", large, 1 << 20, random, false},
		{"one byte", large, 100<<20 + 1000, []byte{1}, false},
		{"text", small, 0, []byte(strings.Repeat("a note\n", 1000)), false},
		{"a spare superblock", large, 125 * 128 << 20, []byte("\x53\xef"), false},
		{"a label at the end", large, large - 100, []byte("RAID"), false},
	} {
		f, err := os.Create(filepath.Join(t.TempDir(), "device"))
		testenv.Must(t, err)
		_, err = f.WriteAt(c.content, c.at)
		testenv.Must(t, errors.Join(err, f.Truncate(c.size), f.Close()))
		if err := checkBlank(f.Name()); c.blank && err != nil || !c.blank && !errors.Is(err, errHoldsData) {
			t.Errorf("%s: got %v", c.name, err)
		}
	}
}

func TestWhereTheMembersAre(t *testing.T) {
	volume := func(id, zone, name, instance, device, state string) string {
		status := "in-use</status><attachmentSet><item><instanceId>" + instance + "</instanceId><device>" + device +
			"</device><status>" + state + "</status></item></attachmentSet>"
		if instance == "" {
			status = "available</status>"
		}
		return fmt.Sprintf("<item><volumeId>%s</volumeId><availabilityZone>%s</availabilityZone><status>%s"+
			"<tagSet><item><key>etcd</key><value>%s</value></item></tagSet></item>", id, zone, status, name)
	}
	var listed reply
	testenv.Must(t, xml.Unmarshal([]byte("<r><volumeSet>"+
		volume("vol-1", "z", "a/a,b", "i-1", "/dev/xvdu", "attaching")+volume("vol-2", "y", "b", "i-2", "/dev/xvdu", "attached")+
		volume("vol-3", "z", "c", "i-1", "/dev/xvdv", "detaching")+volume("vol-4", "y", "d", "", "", "")+
		volume("vol-5", "z", "", "", "", "")+volume("vol-6", "z", "root", "i-1", "/dev/root", "attached")+
		volume("../x", "z", "e", "", "", "")+"</volumeSet><reservationSet><item><instancesSet>"+
		"<item><instanceId>i-1</instanceId><privateIpAddress>10.0.0.1</privateIpAddress><rootDeviceName>/dev/root</rootDeviceName></item>"+
		"<item><instanceId>i-2</instanceId><privateIpAddress>10.0.0.2</privateIpAddress><ipv6Address>fd00::2</ipv6Address></item>"+
		"</instancesSet></item></reservationSet></r>"), &listed))
	in := &Instance{id: "i-1", zone: "z", Address: netip.MustParseAddr("10.0.0.1")}
	selector := Selector{Tags: []string{"etcd"}, NameTag: "etcd", NamePrefix: "etcd-"}
	volumes, err := in.volumesIn(listed, selector)
	const want = "[{vol-1 etcd-a 10.0.0.1 true /dev/xvdu false} {vol-2 etcd-b 10.0.0.2 false /dev/xvdu false} " +
		"{vol-3 etcd-c invalid IP false  false} {vol-4 etcd-d invalid IP false  false} {vol-5 vol-5 invalid IP false  true}]"
	if got := fmt.Sprint(volumes); err != nil || got != want {
		t.Fatalf("got %s, %v", got, err)
	}
	if _, err := Own(append(volumes, volumes[0])); err == nil || !strings.Contains(err.Error(), "detach one") {
		t.Errorf("with two attached: %v", err)
	}
	in.Address = netip.MustParseAddr("fd00::1")
	if volumes, _ := in.volumesIn(listed, Selector{Tags: []string{"etcd=b"}}); len(volumes) != 1 || volumes[0].Address.String() != "fd00::2" {
		t.Errorf("with IPv6: %v", volumes)
	}
	listed.Volumes[0].Tags[0].Value = "a\n1.2.3.4 b"
	if _, err := in.volumesIn(listed, selector); err == nil || !strings.Contains(err.Error(), "cannot be a member name") {
		t.Errorf("with a line break in a tag: %v", err)
	}
}

func TestTheRootDiskIsNoVolume(t *testing.T) {
	for _, dir := range []string{"/", t.TempDir(), "/absent"} {
		if err := Root("").CheckMounted(dir); err == nil {
			t.Errorf("%s is taken for a volume", dir)
		}
	}
}

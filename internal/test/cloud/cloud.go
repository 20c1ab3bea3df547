// Package cloud gives tests EC2, on moto, and the metadata service of its instances. It starts only in a network
// namespace without a default route, where nothing can fall back to the real services.
package cloud

import (
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// Region has the zones "a" to "c". It is not the region of the test's S3 server.
const Region = "us-west-2"

// Cloud is one account's EC2.
type Cloud struct {
	t       *testing.T
	moto    *testenv.Server
	subnets map[string]string
}

// Start makes a network 10.77.0.0/16, in which zone "a" has 10.77.1.0/24, and so on.
func Start(t *testing.T) *Cloud {
	t.Helper()
	routes, err := os.ReadFile("/proc/net/route")
	testenv.Must(t, err)
	for line := range strings.Lines(string(routes)) {
		if strings.Fields(line)[1] == "00000000" {
			t.Fatal("this network has a default route: use testenv.OwnNetwork")
		}
	}
	c := &Cloud{t: t, moto: testenv.MotoEC2(t), subnets: map[string]string{}}
	network := c.call("CreateVpc", "CidrBlock", "10.77.0.0/16").Network
	for i, zone := range []string{"a", "b", "c"} {
		addresses := fmt.Sprintf("10.77.%d.0/24", i+1)
		c.subnets[zone] = c.call("CreateSubnet", "VpcId", network, "CidrBlock", addresses, "AvailabilityZone", Region+zone).Subnet
	}
	return c
}

type reply struct {
	Network  string `xml:"vpc>vpcId"`
	Subnet   string `xml:"subnet>subnetId"`
	Volume   string `xml:"volumeId"`
	Instance string `xml:"instancesSet>item>instanceId"`
	Volumes  []struct {
		ID     string `xml:"volumeId"`
		Device string `xml:"attachmentSet>item>device"`
	} `xml:"volumeSet>item"`
}

// call takes its parameters as names and values in turn.
func (c *Cloud) call(action string, params ...string) (r reply) {
	c.t.Helper()
	form := url.Values{"Action": {action}, "Version": {"2016-11-15"}}
	for i := 0; i < len(params); i += 2 {
		form.Set(params[i], params[i+1])
	}
	status, body, err := c.post(form)
	if err != nil || status != http.StatusOK {
		c.t.Fatalf("%s: %d %v: %s", action, status, err, body)
	}
	testenv.Must(c.t, xml.Unmarshal(body, &r))
	return r
}

func (c *Cloud) post(form url.Values) (status int, body []byte, err error) {
	request, _ := http.NewRequest(http.MethodPost, c.moto.URL, strings.NewReader(form.Encode()))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	// moto takes the service and the region from this, and checks no signature.
	request.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=test/20260101/"+Region+"/ec2/aws4_request, Signature=0")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	return response.StatusCode, body, err
}

// CreateVolume returns the ID of a new volume. Each tag is KEY=VALUE.
func (c *Cloud) CreateVolume(zone string, tags ...string) string {
	c.t.Helper()
	id := c.call("CreateVolume", "AvailabilityZone", Region+zone, "Size", "20").Volume
	c.Tag(id, tags...)
	return id
}

// Tag adds tags to a volume.
func (c *Cloud) Tag(id string, tags ...string) {
	c.t.Helper()
	params := []string{"ResourceId.1", id}
	for i, tag := range tags {
		key, value, _ := strings.Cut(tag, "=")
		params = append(params, fmt.Sprintf("Tag.%d.Key", i+1), key, fmt.Sprintf("Tag.%d.Value", i+1), value)
	}
	c.call("CreateTags", params...)
}

// Instance is a machine in EC2. As an [http.Handler], it is what that machine reaches of AWS.
type Instance struct {
	ID, Zone string
	Address  netip.Addr
	// EC2Down makes EC2 fail its calls.
	EC2Down atomic.Bool

	cloud *Cloud
	// mu guards devices, which has the names that volumes were attached under.
	mu      sync.Mutex
	devices map[string]bool
}

// RunInstance starts one at an address of its zone.
func (c *Cloud) RunInstance(zone string, address netip.Addr) *Instance {
	c.t.Helper()
	r := c.call("RunInstances", "ImageId", "ami-12345678", "MinCount", "1", "MaxCount", "1", "SubnetId", c.subnets[zone],
		"Placement.AvailabilityZone", Region+zone, "PrivateIpAddress", address.String())
	return &Instance{ID: r.Instance, Zone: zone, Address: address, cloud: c, devices: map[string]bool{}}
}

// RootDevice is where moto attaches an instance's root volume.
const RootDevice = "/dev/sda1"

// Volumes returns the IDs of those that are attached, by device name.
func (in *Instance) Volumes() map[string]string {
	in.cloud.t.Helper()
	volumes := map[string]string{}
	for _, v := range in.cloud.call("DescribeVolumes", "Filter.1.Name", "attachment.instance-id", "Filter.1.Value.1", in.ID).Volumes {
		volumes[v.Device] = v.ID
	}
	return volumes
}

// Attach attaches a volume, as another program on the instance would.
func (in *Instance) Attach(volume, device string) {
	in.cloud.t.Helper()
	in.cloud.call("AttachVolume", "VolumeId", volume, "InstanceId", in.ID, "Device", device)
}

// Detach frees all its volumes but the root.
func (in *Instance) Detach() {
	in.cloud.t.Helper()
	for device, id := range in.Volumes() {
		if device != RootDevice {
			in.cloud.call("DetachVolume", "VolumeId", id, "InstanceId", in.ID, "Device", device)
		}
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	clear(in.devices)
}

// Terminate ends the instance, which frees its volumes.
func (in *Instance) Terminate() {
	in.cloud.t.Helper()
	in.Detach()
	in.cloud.call("TerminateInstances", "InstanceId.1", in.ID)
}

// Package volume finds a cluster's EBS volumes by their tags, attaches one to this instance, and mounts it. A volume holds
// one member, so the instance that it is attached to is where that member is. Nothing here detaches a volume.
package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

// Selector picks one cluster's volumes, and names their members.
type Selector struct {
	// Tags are each KEY or KEY=VALUE. A volume must have them all.
	Tags []string
	// NameTag is the key whose value, up to any slash, follows NamePrefix in the member's name.
	// The member on a volume without it has the volume's ID for its name.
	NameTag, NamePrefix string
}

// Check refuses a selector that would match every volume.
func (s Selector) Check() error {
	if len(s.Tags) == 0 {
		return errors.New("--volume-tag is required: KEY or KEY=VALUE, which only this cluster's volumes have")
	}
	for _, tag := range s.Tags {
		if key, _, _ := strings.Cut(tag, "="); strings.TrimSpace(key) == "" {
			return fmt.Errorf("--volume-tag %s has no key: write KEY or KEY=VALUE", cluster.Quote(tag))
		}
	}
	return nil
}

func (s Selector) filters() (all []filter) {
	for _, tag := range s.Tags {
		if key, value, exact := strings.Cut(tag, "="); exact {
			all = append(all, filter{"tag:" + key, []string{value}})
		} else {
			all = append(all, filter{"tag-key", []string{key}})
		}
	}
	return all
}

// matches repeats the filters, since EC2 takes "*" and "?" in them for wildcards.
func (s Selector) matches(v ec2Volume) bool {
	return !slices.ContainsFunc(s.Tags, func(tag string) bool {
		key, want, exact := strings.Cut(tag, "=")
		value, found := v.tag(key)
		return !found || exact && value != want
	})
}

func (s Selector) member(v ec2Volume) (cluster.Name, error) {
	value, _ := v.tag(s.NameTag)
	if value == "" {
		return cluster.ParseName(string(v.ID))
	}
	own, _, _ := strings.Cut(value, "/")
	return cluster.ParseName(s.NamePrefix + strings.TrimSpace(own))
}

// ID is a volume's, such as vol-0123456789abcdef0.
type ID string

// idPattern is strict because an ID becomes part of a path.
var idPattern = regexp.MustCompile(`^vol-[0-9a-f]+$`)

// Volume is the EBS volume that holds one member's data.
type Volume struct {
	ID     ID
	Member cluster.Name
	// Address is that of the instance that it is attached to, and zero if there is none.
	Address netip.Addr
	// Here is true if that is this instance.
	Here bool

	// device is the name that it was attached under.
	device string
	// free is true if this instance could attach it.
	free bool
}

// List returns the cluster's volumes in all zones, in order of their members' names. It leaves out root volumes,
// which can inherit tags from their instance.
func (in *Instance) List(ctx context.Context, s Selector) ([]Volume, error) {
	listed, err := in.ec2.describe(ctx, describeVolumes, s.filters()...)
	if err != nil {
		return nil, err
	}
	var holders []string
	for _, v := range listed.Volumes {
		for _, a := range v.Attachments {
			holders = append(holders, string(a.Instance))
		}
	}
	if len(holders) > 0 {
		described, err := in.ec2.describe(ctx, describeInstances, filter{"instance-id", holders})
		if err != nil {
			return nil, err
		}
		listed.Instances = described.Instances
	}
	return in.volumesIn(listed, s)
}

func (in *Instance) volumesIn(listed reply, s Selector) (volumes []Volume, err error) {
	for _, raw := range listed.Volumes {
		v, isRoot := in.locate(raw, listed.Instances)
		if isRoot || !s.matches(raw) || !idPattern.MatchString(string(raw.ID)) {
			continue
		}
		if v.Member, err = s.member(raw); err != nil {
			return nil, fmt.Errorf("the tag %s of %s: %w", cluster.Quote(s.NameTag), raw.ID, err)
		}
		volumes = append(volumes, v)
	}
	slices.SortFunc(volumes, func(a, b Volume) int { return cmp.Or(cmp.Compare(a.Member, b.Member), cmp.Compare(a.ID, b.ID)) })
	return volumes, nil
}

func (in *Instance) locate(raw ec2Volume, instances []ec2Instance) (v Volume, isRoot bool) {
	v = Volume{ID: raw.ID, free: raw.Status == "available" && raw.Zone == in.zone}
	for _, a := range raw.Attachments {
		if a.Status != "attaching" && a.Status != "attached" {
			continue
		}
		var holder ec2Instance
		if i := slices.IndexFunc(instances, func(i ec2Instance) bool { return i.ID == a.Instance }); i >= 0 {
			holder = instances[i]
		}
		address := holder.IPv4
		if in.Address.Is6() {
			address = holder.IPv6
		}
		v.Address, _ = netip.ParseAddr(address) // an instance that is being terminated has none
		v.Here, v.device = a.Instance == in.id, a.Device
		isRoot = isRoot || slices.Contains([]string{holder.RootDevice, "/dev/xvda", "/dev/sda1"}, a.Device)
	}
	return v, isRoot
}

// ErrNotAttached means that none of the cluster's volumes is attached to this instance.
var ErrNotAttached = errors.New("no volume with these tags is attached to this instance")

// Own returns the one that is attached to this instance.
func Own(volumes []Volume) (Volume, error) {
	own := slices.DeleteFunc(slices.Clone(volumes), func(v Volume) bool { return !v.Here })
	switch len(own) {
	case 0:
		return Volume{}, ErrNotAttached
	case 1:
		return own[0], nil
	}
	return Volume{}, fmt.Errorf("both %s and %s have this cluster's tags, and are attached to this instance: "+
		"detach one, or give more tags", own[0].ID, own[1].ID)
}

// Claim returns the volume that is attached to this instance, and attaches a free one if there is none. It waits for
// as long as that takes, since the master that this one replaces may still hold the volume.
func (in *Instance) Claim(ctx context.Context, s Selector, log *slog.Logger) (Volume, error) {
	said := ""
	for wait := time.Second; ; wait = min(2*wait, 10*time.Second) {
		v, err := in.tryToClaim(ctx, s)
		if err == nil {
			log.Info(fmt.Sprintf("%s is attached, and holds the member %s", v.ID, v.Member))
			return v, nil
		}
		if err.Error() != said {
			said = err.Error()
			log.Warn("waiting for a volume: " + said)
		}
		if !pause.For(ctx, wait) {
			return Volume{}, fmt.Errorf("no volume was attached: %w", err)
		}
	}
}

// tryToClaim tries only the first free volume. After an attempt that seemed to fail, and did not, a second
// volume would otherwise be attached as well.
func (in *Instance) tryToClaim(ctx context.Context, s Selector) (Volume, error) {
	volumes, err := in.List(ctx, s)
	if err != nil {
		return Volume{}, err
	}
	if own, err := Own(volumes); !errors.Is(err, ErrNotAttached) {
		return own, err
	}
	i := slices.IndexFunc(volumes, func(v Volume) bool { return v.free })
	if i < 0 {
		return Volume{}, fmt.Errorf("of the %d with the tags %s, none is free in %s", len(volumes), cluster.List(s.Tags), in.zone)
	}
	return in.attach(ctx, volumes[i])
}

// attach tries one device name after another, since the agents of the other clusters on this master race for them.
func (in *Instance) attach(ctx context.Context, v Volume) (_ Volume, err error) {
	v.Here, v.Address = true, in.Address
	for _, letter := range "uvwxyz" {
		v.device = "/dev/xvd" + string(letter)
		params := url.Values{"VolumeId": {string(v.ID)}, "InstanceId": {string(in.id)}, "Device": {v.device}}
		_, err = in.ec2.call(ctx, attachVolume, params)
		if refused, _ := errors.AsType[refusal](err); refused.Code != "InvalidParameterValue" {
			break
		}
	}
	return v, err
}

package dns

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/route53/types"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/support/amazon"
)

const (
	recordTTL   = 60
	syncTimeout = 30 * time.Second
)

var (
	zonePattern = regexp.MustCompile(`^[A-Za-z0-9]{1,32}$`)
	// placeholders are what kops creates before any master has an address.
	placeholders = map[string]bool{"203.0.113.123": true, "fd00:dead:add::": true}
)

// Zone is a Route53 hosted zone.
type Zone struct {
	id     string
	client *route53.Client
}

// OpenZone returns the zone with an ID, without contacting AWS.
func OpenZone(ctx context.Context, id string) (*Zone, error) {
	id = strings.TrimPrefix(id, "/hostedzone/")
	if !zonePattern.MatchString(id) {
		return nil, fmt.Errorf("%s is not a hosted zone's ID: give one such as Z0123456789ABC, not the zone's name", cluster.Quote(id))
	}
	cfg, err := amazon.Config(ctx)
	if err != nil {
		return nil, err
	}
	if cfg.Region == "" {
		cfg.Region = amazon.DefaultRegion
	}
	return &Zone{id: id, client: route53.NewFromConfig(cfg)}, nil
}

// Sync gives each name in t its address, and removes each in departed if it still has the address
// given there. It writes only when something differs, in one batch.
func (z *Zone) Sync(ctx context.Context, t, departed Table) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	result, err := z.sync(ctx, t, departed)
	if err != nil {
		return Result{}, fmt.Errorf("update Route53 zone %s: %w", z.id, amazon.Brief(err))
	}
	return result, nil
}

func (z *Zone) sync(ctx context.Context, t, departed Table) (result Result, err error) {
	if err := t.check(); err != nil {
		return result, err
	}
	var changes []types.Change
	for _, host := range t.hosts() {
		sets, err := z.read(ctx, host)
		if err != nil {
			return result, err
		}
		needed, conflict := publish(host, t[host], sets)
		if conflict != "" {
			result.Conflicts = append(result.Conflicts, conflict)
		}
		changes = append(changes, needed...)
	}
	for _, host := range departed.hosts() {
		if _, back := t[host]; back {
			continue
		}
		sets, err := z.read(ctx, host)
		if err != nil {
			return result, err
		}
		for _, set := range sets {
			if holds(set, departed[host]) && set.SetIdentifier == nil {
				changes = append(changes, types.Change{Action: types.ChangeActionDelete, ResourceRecordSet: &set})
			}
		}
	}
	result.Changed = len(changes) > 0
	if result.Changed {
		_, err = z.client.ChangeResourceRecordSets(ctx, &route53.ChangeResourceRecordSetsInput{
			HostedZoneId: &z.id, ChangeBatch: &types.ChangeBatch{Changes: changes},
		})
	}
	return result, err
}

// read returns the records of one name. To Route53 the start name is only a lower bound.
func (z *Zone) read(ctx context.Context, host Host) (sets []types.ResourceRecordSet, err error) {
	out, err := z.client.ListResourceRecordSets(ctx, &route53.ListResourceRecordSetsInput{
		HostedZoneId: &z.id, StartRecordName: new(string(host) + "."), MaxItems: new(int32(20)),
	})
	if err != nil {
		return nil, err
	}
	for _, set := range out.ResourceRecordSets {
		if strings.EqualFold(strings.TrimSuffix(aws.ToString(set.Name), "."), string(host)) {
			sets = append(sets, set)
		}
	}
	return sets, nil
}

// publish returns the changes that give host its address, and a sentence if a record disagrees.
// A record of the other address family may be the member's former address or may have been added on purpose,
// so it is only reported.
func publish(host Host, addr netip.Addr, sets []types.ResourceRecordSet) (changes []types.Change, conflict string) {
	kind := types.RRTypeAaaa
	if addr.Is4() {
		kind = types.RRTypeA
	}
	right := false
	for _, set := range sets {
		switch {
		case set.Type == types.RRTypeCname, set.Type == kind && (set.AliasTarget != nil || set.SetIdentifier != nil):
			return nil, fmt.Sprintf("Route53 has a CNAME, an alias or a routing policy for %s: remove it", host)
		case set.Type == kind:
			right = holds(set, addr)
		case len(set.ResourceRecords) == 1 && placeholders[aws.ToString(set.ResourceRecords[0].Value)]:
			changes = append(changes, types.Change{Action: types.ChangeActionDelete, ResourceRecordSet: &set})
		case set.Type == types.RRTypeA, set.Type == types.RRTypeAaaa:
			conflict = fmt.Sprintf("Route53 also has an %s record for %s, whose address is %s: remove that record", set.Type, host, addr)
		}
	}
	if !right {
		changes = append(changes, types.Change{Action: types.ChangeActionUpsert, ResourceRecordSet: &types.ResourceRecordSet{
			Name: new(string(host) + "."), Type: kind, TTL: new(int64(recordTTL)),
			ResourceRecords: []types.ResourceRecord{{Value: new(addr.String())}},
		}})
	}
	return changes, conflict
}

func holds(set types.ResourceRecordSet, addr netip.Addr) bool {
	if len(set.ResourceRecords) != 1 {
		return false
	}
	value, err := netip.ParseAddr(aws.ToString(set.ResourceRecords[0].Value))
	return err == nil && value == addr
}

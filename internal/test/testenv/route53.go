package testenv

import (
	"context"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/route53/types"
)

// Zone is a hosted zone on a moto server.
type Zone struct {
	*Server
	ID     string
	t      testing.TB
	client *route53.Client
}

// Moto starts moto's Route53 with one zone.
func Moto(t testing.TB, domain string) *Zone {
	t.Helper()
	s, listen := startMoto(t, "AWS_ENDPOINT_URL_ROUTE_53")
	direct := s.Config() // This client bypasses any fault that a test injects.
	direct.BaseEndpoint = new("http://" + listen.String())
	client := route53.NewFromConfig(direct)
	zone := &route53.CreateHostedZoneInput{Name: &domain, CallerReference: new("test")}
	out, err := client.CreateHostedZone(context.Background(), zone)
	Must(t, err)
	return &Zone{Server: s, ID: strings.TrimPrefix(*out.HostedZone.Id, "/hostedzone/"), t: t, client: client}
}

// Set writes a record as someone else would.
func (z *Zone) Set(name string, kind types.RRType, value string) {
	z.t.Helper()
	_, err := z.client.ChangeResourceRecordSets(context.Background(), &route53.ChangeResourceRecordSetsInput{
		HostedZoneId: &z.ID,
		ChangeBatch: &types.ChangeBatch{Changes: []types.Change{{
			Action: types.ChangeActionUpsert,
			ResourceRecordSet: &types.ResourceRecordSet{
				Name: &name, Type: kind, TTL: new(int64(10)), ResourceRecords: []types.ResourceRecord{{Value: &value}},
			},
		}}},
	})
	Must(z.t, err)
}

// Records returns the values of every record but the zone's own, keyed by "TYPE name".
func (z *Zone) Records() map[string]string {
	z.t.Helper()
	out, err := z.client.ListResourceRecordSets(context.Background(), &route53.ListResourceRecordSetsInput{HostedZoneId: &z.ID})
	Must(z.t, err)
	records := map[string]string{}
	for _, set := range out.ResourceRecordSets {
		if set.Type == types.RRTypeNs || set.Type == types.RRTypeSoa {
			continue
		}
		var values []string
		for _, r := range set.ResourceRecords {
			values = append(values, *r.Value)
		}
		records[string(set.Type)+" "+strings.TrimSuffix(*set.Name, ".")] = strings.Join(values, " ")
	}
	return records
}

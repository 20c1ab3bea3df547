package volume

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"github.com/etcd-pilot/etcd-pilot/internal/support/amazon"
)

// Instance is the EC2 instance that this program runs on.
type Instance struct {
	Region string
	// Address is its IPv6 address if it has one, as under etcd-manager, and else its private IPv4 address.
	Address netip.Addr

	id   instanceID
	zone string
	ec2  ec2
}

// ThisInstance asks the instance metadata service. Calls to EC2 always use the instance's role, because keys in the
// environment may be those of a store that is not on AWS.
func ThisInstance(ctx context.Context) (*Instance, error) {
	cfg, err := amazon.Config(ctx)
	if err != nil {
		return nil, err
	}
	metadata := imds.NewFromConfig(cfg)
	var id, domain, ipv4, ipv6 string
	in := &Instance{}
	for _, item := range []struct {
		path     string
		into     *string
		optional bool
	}{
		{"instance-id", &id, false}, {"placement/availability-zone", &in.zone, false}, {"placement/region", &in.Region, false},
		{"services/domain", &domain, false}, {"ipv6", &ipv6, true}, {"local-ipv4", &ipv4, true},
	} {
		*item.into, err = readMetadata(ctx, metadata, item.path)
		if err != nil && (!item.optional || amazon.Status(err) != http.StatusNotFound) {
			return nil, fmt.Errorf("read %s from EC2's instance metadata: %w; volumes are found by tag only on an EC2 instance",
				item.path, amazon.Brief(err))
		}
	}
	if in.Address, err = netip.ParseAddr(cmp.Or(ipv6, ipv4)); err != nil {
		return nil, fmt.Errorf("EC2's instance metadata gives this instance no address: %w", err)
	}
	in.id = instanceID(id)
	in.ec2 = ec2{
		endpoint: cmp.Or(os.Getenv("AWS_ENDPOINT_URL_EC2"), "https://ec2."+in.Region+"."+domain), region: in.Region,
		credentials: aws.NewCredentialsCache(ec2rolecreds.New(func(o *ec2rolecreds.Options) { o.Client = metadata })),
	}
	return in, nil
}

func readMetadata(ctx context.Context, metadata *imds.Client, path string) (string, error) {
	out, err := metadata.GetMetadata(ctx, &imds.GetMetadataInput{Path: path})
	if err != nil {
		return "", err
	}
	defer out.Content.Close()
	value, err := io.ReadAll(out.Content)
	return strings.TrimSpace(string(value)), err
}

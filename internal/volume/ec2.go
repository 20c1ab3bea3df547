package volume

import (
	"context"
	"crypto/sha256"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/etcd-pilot/etcd-pilot/internal/support/amazon"
)

// This file speaks EC2's query protocol, with the SDK's credentials and signer. The SDK's own EC2 client has hundreds of
// operations, of which three are needed here, and takes nearly two minutes to compile for each architecture.

const (
	ec2Timeout    = 10 * time.Second
	maxReplyBytes = 16 << 20
)

// action is one of EC2's operations.
type action string

const (
	describeVolumes   action = "DescribeVolumes"
	describeInstances action = "DescribeInstances"
	attachVolume      action = "AttachVolume"
)

type ec2 struct {
	endpoint, region string
	credentials      aws.CredentialsProvider
}

// reply has the fields that are read of any action's answer.
type reply struct {
	Volumes   []ec2Volume   `xml:"volumeSet>item"`
	Instances []ec2Instance `xml:"reservationSet>item>instancesSet>item"`
	NextToken string        `xml:"nextToken"`
	Refusal   refusal       `xml:"Errors>Error"`
}

type ec2Volume struct {
	ID          ID     `xml:"volumeId"`
	Zone        string `xml:"availabilityZone"`
	Status      string `xml:"status"`
	Attachments []struct {
		Instance instanceID `xml:"instanceId"`
		Device   string     `xml:"device"`
		Status   string     `xml:"status"`
	} `xml:"attachmentSet>item"`
	Tags []struct {
		Key   string `xml:"key"`
		Value string `xml:"value"`
	} `xml:"tagSet>item"`
}

func (v ec2Volume) tag(key string) (value string, found bool) {
	for _, tag := range v.Tags {
		if tag.Key == key {
			return tag.Value, true
		}
	}
	return "", false
}

type instanceID string

type ec2Instance struct {
	ID         instanceID `xml:"instanceId"`
	IPv4       string     `xml:"privateIpAddress"`
	IPv6       string     `xml:"ipv6Address"`
	RootDevice string     `xml:"rootDeviceName"`
}

// refusal is an error as EC2 reports it.
type refusal struct{ Code, Message string }

func (r refusal) Error() string {
	if r.Code == "UnauthorizedOperation" { // its message is a long token, and new each time
		return r.Code + ": allow that action in the instance's role"
	}
	return fmt.Sprintf("%s: %.300q", r.Code, r.Message)
}

// filter narrows a listing.
type filter struct {
	name   string
	values []string
}

// describe returns every page of a listing as one reply.
func (c ec2) describe(ctx context.Context, a action, by ...filter) (all reply, err error) {
	params := url.Values{}
	for i, f := range by {
		params.Set(fmt.Sprintf("Filter.%d.Name", i+1), f.name)
		for j, value := range f.values {
			params.Set(fmt.Sprintf("Filter.%d.Value.%d", i+1, j+1), value)
		}
	}
	for {
		page, err := c.call(ctx, a, params)
		all.Volumes, all.Instances = append(all.Volumes, page.Volumes...), append(all.Instances, page.Instances...)
		if err != nil || page.NextToken == "" {
			return all, err
		}
		params.Set("NextToken", page.NextToken)
	}
}

// call makes one attempt. Every caller runs in a loop of its own.
func (c ec2) call(ctx context.Context, a action, params url.Values) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, ec2Timeout)
	defer cancel()
	params.Set("Action", string(a))
	params.Set("Version", "2016-11-15")
	r, err := c.post(ctx, params.Encode())
	if err != nil {
		return reply{}, fmt.Errorf("ec2:%s: %w", a, amazon.Brief(err))
	}
	return r, nil
}

func (c ec2) post(ctx context.Context, body string) (r reply, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.endpoint, strings.NewReader(body))
	if err != nil {
		return r, err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	credentials, err := c.credentials.Retrieve(ctx)
	if err != nil {
		return r, err
	}
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte(body)))
	if err := v4.NewSigner().SignHTTP(ctx, credentials, request, hash, "ec2", c.region, time.Now()); err != nil {
		return r, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return r, err
	}
	defer response.Body.Close()
	err = xml.NewDecoder(io.LimitReader(response.Body, maxReplyBytes)).Decode(&r)
	switch {
	case r.Refusal.Code != "":
		return r, r.Refusal
	case response.StatusCode != http.StatusOK:
		return r, fmt.Errorf("HTTP %d", response.StatusCode)
	}
	return r, err
}

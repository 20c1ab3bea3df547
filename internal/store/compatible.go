package store

import (
	"context"
	"crypto/rand"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// This file has the workarounds for S3-compatible servers other than AWS.

// condition returns a write that succeeds only if the key has the tag old. With bare, the tag is sent without quotes.
func condition(old Tag, bare bool) *s3.PutObjectInput {
	switch {
	case old == Absent:
		return &s3.PutObjectInput{IfNoneMatch: new("*")}
	case bare:
		return &s3.PutObjectInput{IfMatch: new(strings.Trim(string(old), `"`))}
	default:
		return &s3.PutObjectInput{IfMatch: new(string(old))}
	}
}

// bareTags is a store that sends If-Match without quotes.
type bareTags struct{ *s3Store }

func (b bareTags) Swap(ctx context.Context, key Key, body []byte, old Tag) (Tag, error) {
	return b.swap(ctx, key, body, old, true)
}

// learnBareTags makes the store leave out the quotes of If-Match from now on, as Ceph and DigitalOcean
// Spaces need. It tries that on a key of its own first, because a server might ignore such a condition.
func (s *s3Store) learnBareTags(ctx context.Context) error {
	if s.bare.Load() {
		return nil
	}
	if err := refusesStale(ctx, bareTags{s}, Key(probePrefix+rand.Text()), true); err != nil {
		return err
	}
	s.bare.Store(true)
	return nil
}

// md5IfAsked is for requests that must have a checksum. There the SDK sends a CRC32 even with
// AWS_REQUEST_CHECKSUM_CALCULATION=when_required, and the servers that need that setting want Content-MD5.
func md5IfAsked(o *s3.Options) {
	if o.RequestChecksumCalculation != aws.RequestChecksumCalculationWhenRequired {
		return
	}
	o.APIOptions = append(o.APIOptions, func(stack *middleware.Stack) error {
		if _, err := stack.Finalize.Remove("AWSChecksum:ComputeInputPayloadChecksum"); err != nil {
			return err
		}
		_, _ = stack.Finalize.Remove("addInputChecksumTrailer") // only some requests have it
		return smithyhttp.AddContentChecksumMiddleware(stack)
	})
}

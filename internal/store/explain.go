package store

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/support/amazon"
)

func (s *s3Store) explain(verb string, key Key, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s/%s: %w", verb, s.URL(), key, s.cause(err))
}

var (
	regionName     = regexp.MustCompile(`^[\w-]{1,40}$`)
	expectedRegion = regexp.MustCompile(`is wrong; expecting '([\w-]{1,40})'`)
)

// cause turns an error of the SDK into one of this package's, or into a sentence that says what to do.
func (s *s3Store) cause(err error) error {
	code, status, brief := amazon.Code(err), amazon.Status(err), amazon.Brief(err)
	region, ours := amazon.Header(err, "X-Amz-Bucket-Region"), s.client.Options().Region
	if m := expectedRegion.FindStringSubmatch(brief.Error()); m != nil {
		region = m[1]
	}
	aboutChecksum := code == "XAmzContentSHA256Mismatch" || strings.Contains(strings.ToLower(brief.Error()), "checksum")
	switch {
	case code == "NoSuchKey":
		return ErrNotFound
	case code == "NoSuchBucket":
		return noPlace("the bucket does not exist: check --store")
	case status == http.StatusForbidden:
		return fmt.Errorf("%w (%s): check the credentials and the IAM policy", ErrDenied, code)
	case (status/100 == 3 || status == http.StatusBadRequest) && regionName.MatchString(region) && region != ours:
		return fmt.Errorf("the bucket is in the region %s, not %s: set AWS_REGION=%[1]s", region, ours)
	case status == http.StatusMovedPermanently, code == "IllegalLocationConstraintException":
		return fmt.Errorf(`the bucket is not in the region %s: set AWS_REGION to the one that `+
			`"aws s3api get-bucket-location --bucket %s" prints`, ours, s.bucket)
	case status >= http.StatusBadRequest && aboutChecksum:
		return fmt.Errorf("%w: if the server is not AWS S3, set AWS_REQUEST_CHECKSUM_CALCULATION=when_required", brief)
	default:
		return brief
	}
}

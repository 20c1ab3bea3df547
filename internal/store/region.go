package store

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/etcd-pilot/etcd-pilot/internal/support/amazon"
)

// OpenInAnyRegion is [Open] for a store other than the cluster's own, whose bucket need not be in AWS_REGION.
// It asks S3 where the bucket is.
func OpenInAnyRegion(ctx context.Context, rawURL string) (Store, error) {
	opened, err := Open(ctx, rawURL)
	s, isS3 := opened.(*s3Store)
	if err != nil || !isS3 {
		return opened, err
	}
	asking, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// S3 names the region in a refusal too.
	out, err := s.client.HeadBucket(asking, &s3.HeadBucketInput{Bucket: &s.bucket})
	region := amazon.Header(err, "X-Amz-Bucket-Region")
	switch {
	case err == nil:
		region = aws.ToString(out.BucketRegion)
	case amazon.Status(err) == 0:
		return nil, s.explain("read", "", err)
	}
	if !regionName.MatchString(region) || region == s.client.Options().Region {
		return s, nil
	}
	return openS3(ctx, s.bucket, s.prefix, region)
}

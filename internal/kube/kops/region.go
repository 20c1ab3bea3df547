package kops

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/support/amazon"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// savedBucket is pilot-bucket.json. With it, a member starts while S3 is away.
type savedBucket struct {
	Format int    `json:"format"`
	Bucket string `json:"bucket"`
	Region string `json:"region"`
}

// bucketRegion finds where a bucket is, by asking in the region near. kops' AWS_REGION is that of the cluster, and one
// bucket often serves the clusters of several regions.
func bucketRegion(ctx context.Context, bucket, near, dataDir string) (string, error) {
	path := filepath.Join(dataDir, "pilot-bucket.json")
	raw, _ := disk.ReadSmall(path)
	saved, savedErr := control.Decode[savedBucket](raw)
	if savedErr == nil && saved.Bucket == bucket && saved.Region != "" {
		return saved.Region, nil
	}
	cfg, err := amazon.Config(ctx)
	if err != nil {
		return "", err
	}
	client := s3.NewFromConfig(cfg, func(o *s3.Options) { o.Region, o.UsePathStyle = near, o.BaseEndpoint != nil })
	out, err := client.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &bucket})
	region := amazon.Header(err, "X-Amz-Bucket-Region")
	if err == nil {
		region = cmp.Or(aws.ToString(out.BucketRegion), near)
	} else if region == "" {
		return "", fmt.Errorf("find the region of the bucket %s: %w", bucket, amazon.Brief(err))
	}
	if !errors.Is(savedErr, control.ErrNewer) {
		raw, _ = json.Marshal(savedBucket{cluster.Format, bucket, region})
		_ = disk.WriteFile(path, raw) // failing that, the next start asks again
	}
	return region, nil
}

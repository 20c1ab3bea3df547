package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/etcd-pilot/etcd-pilot/internal/support/amazon"
)

const (
	// callTimeout bounds one small call with its retries. The SDK has no limit of its own.
	callTimeout = 10 * time.Second
	// stallTimeout bounds how long a stream may make no progress.
	stallTimeout = time.Minute
	// deleteBatch is the most that S3 takes in one request.
	deleteBatch = 1000
)

type s3Store struct {
	client   *s3.Client
	uploader *transfermanager.Client
	bucket   string
	prefix   string // empty, or ends in "/"
	// bare is true once the server is known to want If-Match without quotes.
	bare   atomic.Bool
	status lastStatus
}

// openS3 goes by the environment if region is empty.
func openS3(ctx context.Context, bucket, prefix, region string) (*s3Store, error) {
	cfg, err := amazon.Config(ctx)
	if err != nil {
		return nil, err
	}
	client := s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.UsePathStyle, o.Region = o.BaseEndpoint != nil, cmp.Or(region, o.Region)
		if o.Region == "" && o.UsePathStyle {
			o.Region = amazon.DefaultRegion
		}
		// Backups carry a SHA-256 of our own, and some S3-compatible servers get the SDK's checksum wrong.
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	})
	if client.Options().Region == "" {
		return nil, errors.New("no AWS region is set: set AWS_REGION to the bucket's region")
	}
	uploader := transfermanager.New(client, func(o *transfermanager.Options) {
		o.RequestChecksumCalculation = cfg.RequestChecksumCalculation
		// Each part is held in memory, so parts have the smallest size that S3 takes, and only two are sent at once.
		o.PartSizeBytes, o.MultipartUploadThreshold, o.Concurrency = 5<<20, 5<<20, 2
		// Without this, a cancelled upload leaves its parts behind.
		o.FailTimeout = callTimeout
	})
	return &s3Store{client: client, uploader: uploader, bucket: bucket, prefix: prefix}, nil
}

func (s *s3Store) URL() string { return strings.TrimSuffix("s3://"+s.bucket+"/"+s.prefix, "/") }

func (s *s3Store) name(key Key) *string { return new(s.prefix + string(key)) }

func (s *s3Store) Get(ctx context.Context, key Key, limit int64) ([]byte, Tag, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	out, err := s.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &s.bucket, Key: s.name(key)})
	if err != nil {
		return nil, Absent, s.explain("read", key, err)
	}
	defer out.Body.Close()
	body, err := readLimited(out.Body, limit)
	return body, Tag(aws.ToString(out.ETag)), s.explain("read", key, err)
}

func (s *s3Store) put(ctx context.Context, key Key, body []byte, in *s3.PutObjectInput) (*s3.PutObjectOutput, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	in.Bucket, in.Key, in.Body = &s.bucket, s.name(key), bytes.NewReader(body)
	return s.client.PutObject(ctx, in)
}

func (s *s3Store) Put(ctx context.Context, key Key, body []byte) error {
	out, err := s.put(ctx, key, body, &s3.PutObjectInput{})
	if err == nil && key == StatusKey {
		s.dropEarlierStatus(ctx, aws.ToString(out.VersionId))
	}
	return s.explain("write", key, err)
}

func (s *s3Store) Swap(ctx context.Context, key Key, body []byte, old Tag) (Tag, error) {
	bare := s.bare.Load()
	tag, err := s.swap(ctx, key, body, old, bare)
	if bare || !errors.Is(err, errRightTagRefused) || s.learnBareTags(ctx) != nil {
		return tag, err
	}
	return s.swap(ctx, key, body, old, true)
}

func (s *s3Store) swap(ctx context.Context, key Key, body []byte, old Tag, bare bool) (Tag, error) {
	out, err := s.put(ctx, key, body, condition(old, bare))
	if err == nil {
		return Tag(aws.ToString(out.ETag)), nil
	}
	tag, err := failedSwap{key, body, old, amazon.Status(err), err}.settle(ctx, s)
	return tag, s.explain("write", key, err)
}

func (s *s3Store) Upload(ctx context.Context, key Key, r io.Reader) error {
	return s.explain("write", key, uploadWhole(ctx, r, func(ctx context.Context, r io.Reader) error {
		_, err := s.uploader.UploadObject(ctx, &transfermanager.UploadObjectInput{Bucket: &s.bucket, Key: s.name(key), Body: r})
		return err
	}))
}

func (s *s3Store) Download(ctx context.Context, key Key) (io.ReadCloser, error) {
	ctx, watched := watch(ctx)
	out, err := s.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &s.bucket, Key: s.name(key)})
	if err != nil {
		defer watched.stop()
		return nil, s.explain("read", key, watched.explainStall(err))
	}
	watched.from = out.Body
	return download{watched, out.Body, func(err error) error { return s.explain("read", key, err) }}, nil
}

func (s *s3Store) List(ctx context.Context, prefix, after, before Key) ([]Object, error) {
	in := &s3.ListObjectsV2Input{Bucket: &s.bucket, Prefix: s.name(prefix)}
	if after != "" {
		in.StartAfter = s.name(after)
	}
	var objects []Object
	for pages := s3.NewListObjectsV2Paginator(s.client, in); pages.HasMorePages(); {
		pageCtx, cancel := context.WithTimeout(ctx, callTimeout)
		page, err := pages.NextPage(pageCtx)
		cancel()
		if err != nil {
			return nil, s.explain("list", prefix, err)
		}
		for _, o := range page.Contents {
			key := Key(strings.TrimPrefix(aws.ToString(o.Key), s.prefix))
			if before != "" && key >= before {
				return objects, nil
			}
			if between(key, after, before) {
				objects = append(objects, Object{key, aws.ToInt64(o.Size), aws.ToTime(o.LastModified)})
			}
		}
	}
	return objects, nil
}

func (s *s3Store) Delete(ctx context.Context, keys ...Key) error {
	ids := make([]types.ObjectIdentifier, len(keys))
	for i, key := range keys {
		ids[i].Key = s.name(key)
	}
	return s.delete(ctx, ids)
}

func (s *s3Store) delete(ctx context.Context, ids []types.ObjectIdentifier) error {
	keyOf := func(name *string) Key { return Key(strings.TrimPrefix(aws.ToString(name), s.prefix)) }
	for batch := range slices.Chunk(ids, deleteBatch) {
		batchCtx, cancel := context.WithTimeout(ctx, stallTimeout)
		out, err := s.client.DeleteObjects(batchCtx, &s3.DeleteObjectsInput{
			Bucket: &s.bucket, Delete: &types.Delete{Objects: batch, Quiet: new(true)},
		}, md5IfAsked)
		cancel()
		if err != nil {
			return s.explain("delete", keyOf(batch[0].Key), err)
		}
		if len(out.Errors) > 0 { // in a reply that is otherwise a success
			first := out.Errors[0]
			err = errors.New(aws.ToString(first.Code))
			if aws.ToString(first.Code) == "AccessDenied" {
				err = ErrDenied
			}
			return s.explain("delete", keyOf(first.Key), fmt.Errorf("%w, for %d of %d keys", err, len(out.Errors), len(batch)))
		}
	}
	return nil
}

// Purge lists versions once, from the first key to the last, so that its cost does not grow with len(keys).
func (s *s3Store) Purge(ctx context.Context, keys ...Key) error {
	if len(keys) == 0 {
		return nil
	}
	wanted := make(map[string]bool, len(keys))
	for _, key := range keys {
		wanted[*s.name(key)] = true
	}
	first, last := slices.Min(keys), *s.name(slices.Max(keys))
	in := &s3.ListObjectVersionsInput{Bucket: &s.bucket, Prefix: s.name(commonPrefix(first, slices.Max(keys)))}
	// The listing starts just before the first key, to skip the delete markers of all that was pruned earlier.
	if before := first[:max(0, len(first)-1)]; *s.name(before) > *in.Prefix {
		in.KeyMarker = s.name(before)
	}
	var ids []types.ObjectIdentifier
	passed := false
	note := func(key, version *string) {
		passed = passed || aws.ToString(key) > last
		if wanted[aws.ToString(key)] {
			ids = append(ids, types.ObjectIdentifier{Key: key, VersionId: version})
		}
	}
	for pages := s3.NewListObjectVersionsPaginator(s.client, in); pages.HasMorePages() && !passed; {
		pageCtx, cancel := context.WithTimeout(ctx, callTimeout)
		page, err := pages.NextPage(pageCtx)
		cancel()
		if err != nil {
			return s.explain("list the versions of", first, err)
		}
		for _, v := range page.Versions {
			note(v.Key, v.VersionId)
		}
		for _, m := range page.DeleteMarkers {
			note(m.Key, m.VersionId)
		}
	}
	return s.delete(ctx, ids)
}

func commonPrefix(a, b Key) Key {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return a[:n]
}

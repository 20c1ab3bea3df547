package main

import (
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestSetLifecycle(t *testing.T) {
	server := testenv.MotoS3(t)
	server.Setenv(t)
	for _, step := range []struct {
		args, says  string
		exit, rules int
	}{
		{"--store s3://pilot/main --dry-run", `would set "etcd-pilot: `, 0, 0},
		{"--store s3://pilot/main", `set "etcd-pilot: `, 0, 3},
		{"--store s3://pilot/events", `kept "etcd-pilot: `, 0, 6},
		{"--store file:///store", "needs no lifecycle rules", 1, 6},
	} {
		var out strings.Builder
		exit := run(t.Context(), strings.Fields("set-lifecycle "+step.args), &out, &out)
		rules := 0
		bucket := &s3.GetBucketLifecycleConfigurationInput{Bucket: new(testenv.Bucket)}
		if present, err := server.S3().GetBucketLifecycleConfiguration(t.Context(), bucket); err == nil {
			rules = len(present.Rules)
		}
		if exit != step.exit || rules != step.rules || !strings.Contains(out.String(), step.says) {
			t.Fatalf("%s: exit status %d, %d rules:\n%s", step.args, exit, rules, &out)
		}
	}
}

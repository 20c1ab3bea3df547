package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/etcd-pilot/etcd-pilot/internal/support/amazon"
)

// ruleOwner begins the ID of every lifecycle rule of ours.
const ruleOwner = "etcd-pilot: "

// Lifecycle says, by their IDs, what a merge does with a bucket's lifecycle rules.
type Lifecycle struct {
	// Set are etcd-pilot's rules for this store, and Kept are all the other rules.
	Set, Kept []string
	// Harmful are those of Kept that delete or archive the store's current objects.
	Harmful []string
}

// MergeLifecycle gives a store's bucket our lifecycle rules and keeps its others. S3 itself can only
// replace all of a bucket's rules at once. With dryRun it changes nothing.
func MergeLifecycle(ctx context.Context, to Store, dryRun bool) (Lifecycle, error) {
	s, ok := to.(*s3Store)
	if !ok && !strings.HasPrefix(to.URL(), "file:") {
		return Lifecycle{}, fmt.Errorf("%s is not in S3: it needs rules only if it keeps old versions, which docs/stores.md describes", to.URL())
	} else if !ok {
		return Lifecycle{}, fmt.Errorf("%s is not in a bucket, and needs no lifecycle rules", to.URL())
	}
	ctx, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	present, err := s.client.GetBucketLifecycleConfiguration(ctx, &s3.GetBucketLifecycleConfigurationInput{Bucket: &s.bucket})
	if amazon.Code(err) == "NoSuchLifecycleConfiguration" {
		present = &s3.GetBucketLifecycleConfigurationOutput{}
	} else if err != nil {
		return Lifecycle{}, s.explainLifecycle("read", err)
	}
	rules, report := mergeRules(present.Rules, s.prefix)
	if dryRun {
		return report, nil
	}
	_, err = s.client.PutBucketLifecycleConfiguration(ctx, &s3.PutBucketLifecycleConfigurationInput{
		Bucket: &s.bucket, LifecycleConfiguration: &types.BucketLifecycleConfiguration{Rules: rules},
		TransitionDefaultMinimumObjectSize: present.TransitionDefaultMinimumObjectSize,
	}, md5IfAsked)
	if err != nil {
		return Lifecycle{}, s.explainLifecycle("write", err)
	}
	return report, nil
}

func (s *s3Store) explainLifecycle(verb string, err error) error {
	cause := s.cause(err)
	if amazon.Status(err) == http.StatusForbidden {
		cause = fmt.Errorf("%w (%s): use credentials that have s3:GetLifecycleConfiguration and "+
			"s3:PutLifecycleConfiguration, which the masters' policy lacks", ErrDenied, amazon.Code(err))
	}
	return fmt.Errorf("%s the lifecycle rules of s3://%s: %w", verb, s.bucket, cause)
}

func mergeRules(present []types.LifecycleRule, prefix string) (rules []types.LifecycleRule, report Lifecycle) {
	ours := lifecycleRules(prefix)
	for _, rule := range present {
		id, covers := aws.ToString(rule.ID), rulePrefix(rule)
		samePrefix := func(own types.LifecycleRule) bool { return rulePrefix(own) == covers }
		if strings.HasPrefix(id, ruleOwner) && slices.ContainsFunc(ours, samePrefix) {
			continue
		}
		// S3 refuses a mix of rules with a filter and rules in its older form.
		rule.Filter = cmp.Or(rule.Filter, &types.LifecycleRuleFilter{Prefix: &covers})
		rule.Prefix = nil //nolint:staticcheck // this is the older form
		rules, report.Kept = append(rules, rule), append(report.Kept, id)
		if harms(rule, prefix) {
			report.Harmful = append(report.Harmful, id)
		}
	}
	for _, rule := range ours {
		report.Set = append(report.Set, *rule.ID)
	}
	return append(rules, ours...), report
}

// lifecycleRules are those of images/bucket-lifecycle.json.
func lifecycleRules(prefix string) []types.LifecycleRule {
	rule := func(what, below string, days int32) types.LifecycleRule {
		// IDs must differ between the stores in one bucket, and a prefix may be longer than an ID.
		id := fmt.Sprintf("%s%s (%.4x)", ruleOwner, what, sha256.Sum256([]byte(prefix)))
		return types.LifecycleRule{
			ID: &id, Status: types.ExpirationStatusEnabled, Filter: &types.LifecycleRuleFilter{Prefix: new(prefix + below)},
			NoncurrentVersionExpiration: &types.NoncurrentVersionExpiration{NoncurrentDays: &days},
		}
	}
	all := rule("unfinished uploads, and old versions of what it has pruned", "", 14)
	all.AbortIncompleteMultipartUpload = &types.AbortIncompleteMultipartUpload{DaysAfterInitiation: new(int32(1))}
	all.Expiration = &types.LifecycleExpiration{ExpiredObjectDeleteMarker: new(true)}
	return []types.LifecycleRule{
		all,
		rule("the status is rewritten every ten seconds", string(StatusKey), 1),
		rule("each pruned journal segment leaves a delete marker", "pilot/journal/", 3),
	}
}

func rulePrefix(rule types.LifecycleRule) string {
	filter := cmp.Or(rule.Filter, &types.LifecycleRuleFilter{})
	and := cmp.Or(filter.And, &types.LifecycleRuleAndOperator{})
	return aws.ToString(cmp.Or(filter.Prefix, and.Prefix, rule.Prefix)) //nolint:staticcheck // older rules have it
}

// harms reports whether a rule makes current objects under prefix unreadable. A rule that filters by tag does not,
// because etcd-pilot's objects have no tags.
func harms(rule types.LifecycleRule, prefix string) bool {
	covers := rulePrefix(rule)
	overlaps := strings.HasPrefix(prefix, covers) || strings.HasPrefix(covers, prefix)
	tagged := rule.Filter.Tag != nil || rule.Filter.And != nil && len(rule.Filter.And.Tags) > 0
	expires := rule.Expiration != nil && (aws.ToInt32(rule.Expiration.Days) > 0 || rule.Expiration.Date != nil)
	archives := slices.ContainsFunc(rule.Transitions, func(t types.Transition) bool {
		return t.StorageClass == types.TransitionStorageClassGlacier || t.StorageClass == types.TransitionStorageClassDeepArchive
	})
	return rule.Status == types.ExpirationStatusEnabled && overlaps && !tagged && (expires || archives)
}

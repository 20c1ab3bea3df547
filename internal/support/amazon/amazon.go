// Package amazon holds what the S3 and Route53 clients share: the SDK's settings, and its errors made short.
package amazon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// DefaultRegion signs requests to services that have no region.
const DefaultRegion = "us-east-1"

// Config reads the SDK's usual settings. It contacts nothing.
func Config(ctx context.Context) (aws.Config, error) {
	cfg, err := config.LoadDefaultConfig(ctx, config.WithLogger(logging.Nop{}), config.WithRetryer(func() aws.Retryer {
		return retry.NewStandard(func(o *retry.StandardOptions) {
			// The delays are short, because a frozen cluster may be waiting for this call, and callers back off by themselves.
			o.Backoff = retry.BackoffDelayerFunc(func(attempt int, _ error) (time.Duration, error) {
				return time.Duration(attempt*attempt) * 50 * time.Millisecond, nil
			})
			o.RateLimiter = ratelimit.None
		})
	}))
	if err != nil {
		return aws.Config{}, fmt.Errorf("read the AWS settings: %w", err)
	}
	cfg.APIOptions = append(cfg.APIOptions, limitAttempts)
	return cfg, nil
}

// Code returns the service's name for an error, if it has one.
func Code(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorCode()
	}
	return ""
}

// Status returns the HTTP status behind an error, or zero.
func Status(err error) int {
	if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && reply.Response != nil && reply.Response.Response != nil {
		return reply.HTTPStatusCode()
	}
	return 0
}

// Header returns a header of the reply behind an error.
func Header(err error, name string) string {
	if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && Status(err) != 0 {
		return reply.Response.Header.Get(name)
	}
	return ""
}

// Brief drops request IDs, ports and attempt counts, so that one fault always reads the same and is logged once.
func Brief(err error) error {
	errno, isErrno := errors.AsType[syscall.Errno](err)
	op, fromSDK := errors.AsType[*smithy.OperationError](err)
	aboutTheRequest := Status(err)/100 == 4 || Status(err) == http.StatusNotImplemented
	switch {
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, unanswered{}):
		return unanswered{}
	case errors.Is(err, context.Canceled):
		return context.Canceled
	case isErrno:
		return errno
	case !fromSDK:
		return err
	case aboutTheRequest && message(err) != "":
		return fmt.Errorf("HTTP %d %s: %s", Status(err), Code(err), message(err))
	case Status(err) >= 300:
		return fmt.Errorf("HTTP %d %s", Status(err), Code(err))
	case errors.Is(err, io.EOF):
		return errors.New("the connection closed without an answer")
	case strings.Contains(op.Error(), "get identity"):
		return errors.New("no AWS credentials were found: attach an instance role, or set AWS_PROFILE")
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

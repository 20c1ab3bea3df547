package amazon

import (
	"context"
	"time"

	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

const (
	// firstTimeout is how long a small request's first attempt may go unanswered.
	firstTimeout = 3 * time.Second
	// slowTimeout is the same for requests on which a server works before it answers.
	slowTimeout = 20 * time.Second
	// slowestUpload, in bytes a second, adds time for sending a request's body.
	slowestUpload = 128 << 10
	// timeoutGrowth lengthens each later attempt, so that a server that is only slow still gets to answer.
	timeoutGrowth = 4
)

// unanswered ends an attempt in a way that makes the SDK try again, which it does not after a context has ended.
type unanswered struct{}

func (unanswered) Error() string        { return "no answer in time" }
func (unanswered) RetryableError() bool { return true }

// limitAttempts gives each attempt of a call a time-out for its reply's headers. Without one, a
// connection that has silently died takes all of the call's time, and the call is never retried.
func limitAttempts(stack *middleware.Stack) error {
	scale := time.Duration(1) // the SDK builds a stack for each call
	attempt := func(ctx context.Context, in middleware.DeserializeInput, next middleware.DeserializeHandler) (
		middleware.DeserializeOutput, middleware.Metadata, error,
	) {
		limit := scale * attemptTimeout(ctx, in)
		scale *= timeoutGrowth
		// After a reply, this context is not cancelled, because the body is still to be read. It ends with the call's own.
		attemptCtx, cancel := context.WithCancel(ctx)
		timer := time.AfterFunc(limit, cancel)
		out, metadata, err := next.HandleDeserialize(attemptCtx, in)
		if timer.Stop() || ctx.Err() != nil {
			return out, metadata, err
		}
		if reply, ok := out.RawResponse.(*smithyhttp.Response); ok && reply.Body != nil {
			_ = reply.Body.Close()
		}
		return out, metadata, unanswered{}
	}
	return stack.Deserialize.Add(middleware.DeserializeMiddlewareFunc("LimitAttempts", attempt), middleware.After)
}

func attemptTimeout(ctx context.Context, in middleware.DeserializeInput) time.Duration {
	limit := firstTimeout
	switch awsmiddleware.GetOperationName(ctx) {
	case "CompleteMultipartUpload", "DeleteObjects":
		limit = slowTimeout
	}
	if request, ok := in.Request.(*smithyhttp.Request); ok {
		limit += time.Duration(max(0, request.ContentLength)/slowestUpload) * time.Second
	}
	return limit
}

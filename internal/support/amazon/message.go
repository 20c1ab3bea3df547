package amazon

import (
	"errors"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/route53/types"
	"github.com/aws/smithy-go"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// secretLike matches access key IDs, and anything as long and unbroken as a secret key, a signature or a token.
var secretLike = regexp.MustCompile(`\b(AKIA|ASIA)[A-Z0-9]{12,}|[\w+/=-]{100,}|[A-Za-z0-9+/=]{40,}`)

// message returns what the service said of an error, on one short line and without secrets.
func message(err error) string {
	const maxRunes = 400
	api, ok := errors.AsType[smithy.APIError](err)
	if !ok {
		return ""
	}
	// These quote the signed request, with its session token, or the time, which differs on every try.
	if code := api.ErrorCode(); strings.Contains(code, "Signature") || code == "RequestExpired" {
		return "check the AWS credentials and this machine's clock"
	}
	said := api.ErrorMessage()
	if batch, ok := errors.AsType[*types.InvalidChangeBatch](err); ok && len(batch.Messages) > 0 {
		said = strings.Join(batch.Messages, "; ")
	}
	if said == api.ErrorCode() || said == "UnknownError" { // what the SDK puts in for a reply without a message
		return ""
	}
	said = secretLike.ReplaceAllString(strings.Join(strings.Fields(said), " "), "(hidden)")
	if runes := []rune(said); len(runes) > maxRunes {
		said = string(runes[:maxRunes]) + "…"
	}
	return cluster.Plain(strings.ReplaceAll(said, `"`, "'"))
}

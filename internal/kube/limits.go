package kube

import (
	"fmt"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// These limits apply to a manifest in addition to those for any YAML. Real manifests are a few kilobytes.
const (
	maxManifestBytes = 256 << 10
	// maxCommandBytes is for the command and args of all containers, and the variables that they use.
	maxCommandBytes = 64 << 10
	// maxBrackets bounds a script's nesting: the shell parser takes kilobytes of stack for each level.
	maxBrackets = 1000
	// maxPatchWeight bounds the parsing of all the edits that one patch tries.
	maxPatchWeight = 8 << 20
)

var (
	errLongManifest = fmt.Errorf("it is over the limit of %s: check that it is the right file", cluster.Size(maxManifestBytes))
	errLongCommand  = fmt.Errorf("its commands, with the variables that they use, are over the limit of %s: shorten them",
		cluster.Size(maxCommandBytes))
	errManyBrackets = fmt.Errorf("a container's shell script is over the limit of %d opening brackets: simplify it", maxBrackets)
)

// allowance is the number of bytes of maxCommandBytes that a pod has left.
type allowance int

// take charges text to the allowance and returns it, or returns "" once the allowance is spent.
func (a *allowance) take(text string) string {
	*a -= allowance(len(text))
	if a.spent() {
		return ""
	}
	return text
}

func (a *allowance) spent() bool { return *a < 0 }

func brackets(script string) int {
	return strings.Count(script, "(") + strings.Count(script, "{") + strings.Count(script, "[")
}

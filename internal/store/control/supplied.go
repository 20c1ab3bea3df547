package control

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/support/text"
)

// ErrSettingsInvalid means that the operator's own part of the settings cannot be read.
var ErrSettingsInvalid = errors.New(string(settingsKey) + " is invalid")

// SupplySettings adds lines of the form "name: value" to the settings, each with a comment that names their source, and
// removes the lines that this source added before. The rest of the file is the operator's: a line that would conflict
// with it is left out, and returned.
func SupplySettings(ctx context.Context, s store.Store, source string, lines []string) (leftOut []string, err error) {
	f, err := ReadFile(ctx, s, settingsKey)
	if err != nil {
		return nil, err
	} else if f.TooLarge {
		return nil, ErrSettingsInvalid
	}
	old := text.Decode(f.Body)
	merged, leftOut, err := mergeSettings(old, " # from "+source, lines)
	if err != nil || merged == old {
		return leftOut, err
	}
	_, err = s.Swap(ctx, settingsKey, []byte(merged), f.Tag)
	if errors.Is(err, store.ErrConflict) {
		return SupplySettings(ctx, s, source, lines)
	}
	return leftOut, err
}

func mergeSettings(old, comment string, lines []string) (merged string, leftOut []string, err error) {
	var own strings.Builder
	for line := range strings.Lines(old) {
		if !strings.HasSuffix(strings.TrimSpace(line), comment) {
			own.WriteString(strings.TrimSuffix(line, "\n") + "\n")
		}
	}
	merged = own.String()
	if _, err := parseSettings([]byte(merged)); err != nil {
		return "", nil, fmt.Errorf("%w: %w", ErrSettingsInvalid, err)
	}
	for _, line := range lines {
		with := merged + line + comment + "\n"
		if _, err := parseSettings([]byte(with)); err == nil {
			merged = with
		} else {
			leftOut = append(leftOut, line)
		}
	}
	return merged, leftOut, nil
}

package control

import (
	"errors"
	"fmt"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestSuppliedSettingsYieldToTheOperators(t *testing.T) {
	const both = "followSpec: true # from kops\nbackupInterval: 5m # from kops\n"
	for _, c := range []struct{ before, after, leftOut string }{
		{"", both, "[]"},
		{"backupInterval: 1h # from kops \r\nreplaceAfter: 1m", "replaceAfter: 1m\n" + both, "[]"},
		{"\ufeffbackupInterval: 1h\r\n", "backupInterval: 1h\nfollowSpec: true # from kops\n", "[backupInterval: 5m]"},
		{"{replaceAfter: 1m}\n", "{replaceAfter: 1m}\n", "[followSpec: true backupInterval: 5m]"},
		{"mistyped: 1\n", "mistyped: 1\n", "invalid"},
	} {
		s, err := store.Open(t.Context(), "file://"+t.TempDir())
		testenv.Must(t, err)
		testenv.Must(t, s.Put(t.Context(), settingsKey, []byte(c.before)))
		leftOut, err := SupplySettings(t.Context(), s, "kops", []string{"followSpec: true", "backupInterval: 5m"})
		outcome := fmt.Sprint(leftOut)
		if errors.Is(err, ErrSettingsInvalid) {
			outcome, err = "invalid", nil
		}
		f, readErr := ReadFile(t.Context(), s, settingsKey)
		testenv.Must(t, errors.Join(err, readErr))
		if string(f.Body) != c.after || outcome != c.leftOut {
			t.Errorf("%q became %q, with %s left out", c.before, f.Body, outcome)
		}
	}
}

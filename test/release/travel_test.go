package release

import (
	"slices"
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func TestAReleasedLeaderRestoresFromAnotherStoreAndKeepsItsSettings(t *testing.T) {
	t.Parallel()
	from := formAlone(t, today, etcd35)
	data := from.load(cluster.V3, "elsewhere")
	from.run(today, "backup", "now")
	from.Close()

	f := formAlone(t, released, etcd35)
	f.put("control/settings.yaml", quickJournal+"\ncopyTo: file://"+t.TempDir()+"\ndrillInterval: 1s\n")
	f.until(func(s cluster.Status) bool {
		return slices.ContainsFunc(s.Warnings, func(warning string) bool { return strings.Contains(warning, `"copyTo" is no setting`) })
	})
	f.run(today, "restore", "latest", "--from-store", from.Store, "--yes")
	f.holdsExactly(data)

	f.replace(f.Agents[0], today)
	f.Program = string(today) // whose status has the new fields
	f.until(func(s cluster.Status) bool { return !s.CopiedThrough.IsZero() && s.LastDrill.Keys == int64(len(data)) })
}

package monitor

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func get(s Snapshot, path string) *httptest.ResponseRecorder {
	m, reply := New(), httptest.NewRecorder()
	m.Show(s)
	m.server.Handler.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
	return reply
}

func serving(problems ...cluster.Problem) Snapshot {
	return Snapshot{Own: cluster.Instance{Up: true, Health: cluster.Health{Serving: true}}, Status: cluster.Status{Problems: problems}}
}

func TestReadinessIsAboutWritesAndNotBackups(t *testing.T) {
	for code, want := range map[cluster.Code]int{
		cluster.CodeNoSpace: http.StatusServiceUnavailable, cluster.CodeCorruptAlarm: http.StatusServiceUnavailable,
		cluster.CodeBackupStale: http.StatusOK, cluster.CodeNoLeader: http.StatusOK,
	} {
		if got := get(serving(cluster.NewProblem(code, "", "")), "/readyz").Code; got != want {
			t.Errorf("with %s: got %d, want %d", code, got, want)
		}
	}
}

func TestProblemsThatDifferOnlyInTheirTextAreOneSeries(t *testing.T) {
	s := serving(cluster.NewProblem(cluster.CodeDNSFailed, "", "one"), cluster.NewProblem(cluster.CodeDNSFailed, "", "another"))
	if reply := get(s, "/metrics"); reply.Code != http.StatusOK || strings.Count(reply.Body.String(), "\netcd_pilot_problem{") != 1 {
		t.Fatalf("got %d:\n%s", reply.Code, reply.Body)
	}
}

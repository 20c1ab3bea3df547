package bundle

import (
	"bytes"
	"compress/gzip"
	"io"
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestSecretsAndValuesStayOut(t *testing.T) {
	var b Bundle
	b.AddJSON("status.json", cluster.Status{Reason: `etcd says: bad <SECRET & "long">; and "AGE-SECRET-KEY-1SECRET" is no recipient`}, nil)
	b.AddJSON("settings.json", cluster.Settings{EtcdFlags: "a=<SECRET & \"long\">\nb=SECRET\nquota-backend-bytes=4096\n"}, nil)
	b.AddJSON("adopted.json", map[string][]cluster.Flag{"flags": {{Name: "c", Value: "SECRET2"}}}, nil)
	testenv.Must(t, b.AddLog("/var/log/a.log", strings.NewReader(strings.Join([]string{
		`Dec 31 09:00:00 a etcd-pilot[7]: time=2030-01-01T00:00:00Z level=WARN msg="it did not start with b=SECRET"`,
		`{"time":"2030-01-01T00:00:00Z","level":"INFO","msg":"the agent's JSON"}`,
		`{"time":"2030-01-01T00:00:00Z","level":"INFO","msg":"put SECRET","source":"etcd"}`,
		`{"level":"warn","ts":"2030","msg":"slow","request":"time=1 level=INFO msg=SECRET"}`,
		`2030-01-01 00:00:00 W | etcdserver: put SECRET`,
		`panic: SECRET`, `goroutine 1 [running]:`, "\tinternal/host/host.go:12 +0x1d\r",
	}, "\n"))))
	var out bytes.Buffer
	testenv.Must(t, b.Write(&out))
	unzipped, err := gzip.NewReader(&out)
	testenv.Must(t, err)
	content, err := io.ReadAll(unzipped)
	testenv.Must(t, err)
	text := strings.ReplaceAll(string(content), "\x00", "")
	if strings.Contains(text, "SECRET") {
		t.Errorf("a secret is in:\n%s", text)
	}
	for _, kept := range []string{"quota-backend-bytes=4096", "with b=[hidden]", "the agent's JSON", "goroutine 1", "host.go:12"} {
		if !strings.Contains(text, kept) {
			t.Errorf("no %s in:\n%s", kept, text)
		}
	}
}

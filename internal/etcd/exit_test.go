package etcd

import (
	"strings"
	"testing"
)

func TestAPanicInTheLogsDecoderMeansDamagedData(t *testing.T) {
	for frame, damaged := range map[string]bool{
		"github.com/coreos/etcd/wal.(*decoder).decode(0xc000209d10, 0xc0001aa5b0)": true,
		"github.com/coreos/etcd/etcdserver.NewServer(0xc000220280)":                false,
	} {
		trace := "panic: runtime error: makeslice: len out of range\n\ngoroutine 1 [running]:\n" + frame + "\n"
		if message := exitMessage(strings.NewReader(trace), func(string) {}); damagedData.MatchString(message) != damaged {
			t.Errorf("in %s: %q", frame, message)
		}
	}
}

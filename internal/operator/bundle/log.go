package bundle

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strings"
)

const mostLogLines = 20000

var (
	// ownLine matches a line of the agent's, as text or as JSON, after whatever journalctl or kubelet has put before it.
	ownLine = regexp.MustCompile(`^[^"{]*(time=\S+ level=[A-Z]+ msg=|\{"time":"[^"]+","level":"[A-Z]+","msg":)`)
	// panicLine matches the places in a stack trace. A panic's message is left out unless it is the runtime's own.
	panicLine = regexp.MustCompile(`^[^"{]*(panic: runtime error: .*|goroutine \d+ \[[^]]+\]:|\s\S+\.go:\d+( \+0x[0-9a-f]+)?)$`)
	etcdLine  = regexp.MustCompile(`"source":"etcd"\}$| source=etcd$`)
)

// AddLog adds the agent's latest lines from a log. It leaves out etcd's, which can quote keys and values.
func (b *Bundle) AddLog(path string, log io.Reader) error {
	var kept []string
	for lines := bufio.NewReader(log); ; {
		line, err := lines.ReadString('\n')
		line = strings.TrimRight(line, "\r\n")
		if (ownLine.MatchString(line) || panicLine.MatchString(line)) && !etcdLine.MatchString(line) {
			kept = append(kept[max(0, len(kept)+1-mostLogLines):], line)
		}
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
	}
	if len(kept) == 0 {
		return fmt.Errorf("%s has no line of an agent's: save the log as plain text, as journalctl or kubectl logs print it", path)
	}
	b.add(fmt.Sprintf("logs/%d-%s", b.count("logs/")+1, filepath.Base(path)), strings.Join(kept, "\n")+"\n", nil)
	return nil
}

func (b *Bundle) count(prefix string) (n int) {
	for _, f := range b.files {
		if strings.HasPrefix(f.name, prefix) {
			n++
		}
	}
	return n
}

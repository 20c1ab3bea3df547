package dns

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

const (
	maxHostsBytes = 16 << 20
	lockTimeout   = 5 * time.Second
	byteOrderMark = "\ufeff"
)

// HostsFile is one owner's block in a hosts file.
type HostsFile struct {
	Path string
	// Owner tells this block from those of other clusters in the same file.
	Owner string
}

// Sync makes the block hold t; an empty t removes it. Every other line stays byte for byte.
//
// It writes in place, because a container that has the file mounted would never see a renamed
// one, and it never truncates first, because resolvers cache what they happen to read.
func (h HostsFile) Sync(ctx context.Context, t Table) (Result, error) {
	return h.update(ctx, t, func(old string) string { return old })
}

// Lookup returns the address that the file gives a name, in whoever's block.
func (h HostsFile) Lookup(host Host) (addr netip.Addr, found bool) {
	if info, err := os.Stat(h.Path); err != nil || !usable(info) {
		return addr, false
	}
	content, _ := os.ReadFile(h.Path)
	for line := range strings.Lines(string(content)) {
		if addr, hosts := entry(line); slices.Contains(hosts, host) {
			return addr, true
		}
	}
	return addr, false
}

func usable(info os.FileInfo) bool { return info.Mode().IsRegular() && info.Size() <= maxHostsBytes }

// update is Sync, but passes the file's content through edit before it merges the block in.
func (h HostsFile) update(ctx context.Context, t Table, edit func(string) string) (Result, error) {
	result, err := h.sync(ctx, t, edit)
	if err != nil {
		return Result{}, fmt.Errorf("update the hosts file %s: %w", h.Path, err)
	}
	return result, nil
}

func (h HostsFile) sync(ctx context.Context, t Table, edit func(string) string) (Result, error) {
	if strings.ContainsFunc(h.Owner, func(r rune) bool { return r == ']' || !unicode.IsPrint(r) }) {
		return Result{}, fmt.Errorf("%s cannot name a block", cluster.Quote(h.Owner))
	}
	if err := t.check(); err != nil {
		return Result{}, err
	}
	f, err := os.OpenFile(h.Path, os.O_RDWR|os.O_CREATE|syscall.O_NONBLOCK, 0o644)
	if err != nil {
		return Result{}, errors.Unwrap(err)
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || !usable(info) {
		return Result{}, fmt.Errorf("it is not a regular file of at most %s: check --hosts-file", cluster.Size(maxHostsBytes))
	}
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	if err := disk.Lock(ctx, f); err != nil {
		return Result{}, err
	}
	old, err := io.ReadAll(f)
	if err != nil {
		return Result{}, err
	}
	if bytes.IndexByte(old, 0) >= 0 {
		return Result{}, errors.New("it holds zero bytes, as UTF-16 does, and no resolver reads that: save it as UTF-8")
	}
	merged, conflicts := h.merge(edit(string(old)), t)
	if h.replaced(info) {
		conflicts = append(conflicts, fmt.Sprintf("%s was replaced on the master, as by sed -i, and this container still has "+
			"the old file, so only it sees changes of address: restart the agent's pod", h.Path))
	}
	if merged == string(old) {
		return Result{Conflicts: conflicts}, nil
	}
	return Result{Changed: true, Conflicts: conflicts}, overwrite(f, len(old), merged)
}

// replaced reports whether the path still leads to a file that has been deleted, as only a mount of that file does.
func (h HostsFile) replaced(opened os.FileInfo) bool {
	now, err := os.Stat(h.Path)
	return err == nil && os.SameFile(opened, now) && now.Sys().(*syscall.Stat_t).Nlink == 0
}

func overwrite(f *os.File, oldSize int, content string) error {
	// Blank lines pad the content to the longer of the old and the new size, so that no reader sees a torn last line. Growing
	// comes first, so that a full disk fails before anything is overwritten.
	size := max(oldSize, len(content))
	if _, err := f.WriteAt(bytes.Repeat([]byte{'\n'}, size-oldSize), int64(oldSize)); err != nil {
		return errors.Join(err, f.Truncate(int64(oldSize)))
	}
	if _, err := f.WriteAt([]byte(content+strings.Repeat("\n", size-len(content))), 0); err != nil {
		return err
	}
	return errors.Join(f.Truncate(int64(len(content))), f.Sync())
}

// Other tools' blocks have markers that begin like ours.
const blockStart, blockEnd = "# Begin host entries managed by", "# End host entries managed by"

func (h HostsFile) markers() (begin, end string) {
	who := " etcd-pilot[" + h.Owner + "]"
	return blockStart + who + " - do not edit", blockEnd + who
}

// merge leaves the block where it is, but ahead of any line that contradicts it: the first address wins.
func (h HostsFile) merge(old string, t Table) (merged string, conflicts []string) {
	body, marked := strings.CutPrefix(old, byteOrderMark)
	foreign, at := h.withoutBlock(slices.Collect(strings.Lines(body)))
	for i, line := range foreign {
		if host, addr, found := contradiction(line, t); found {
			conflicts = append(conflicts, fmt.Sprintf("%s also gives %s the address %s: remove that line", h.Path, host, addr))
			at = min(at, startOfBlock(foreign, i))
		}
	}
	var b strings.Builder
	if marked {
		b.WriteString(byteOrderMark)
	}
	b.WriteString(strings.Join(foreign[:at], ""))
	if len(t) > 0 {
		if at > 0 && !strings.HasSuffix(foreign[at-1], "\n") {
			b.WriteByte('\n')
		}
		begin, end := h.markers()
		b.WriteString(begin + "\n")
		for _, host := range t.hosts() {
			fmt.Fprintf(&b, "%s\t%s\n", t[host], host)
		}
		b.WriteString(end + "\n")
	}
	b.WriteString(strings.Join(foreign[at:], ""))
	return b.String(), conflicts
}

// withoutBlock returns the lines of other writers, and where among them the block stood. If a begin or
// an end marker is unpaired, only that marker is removed.
func (h HostsFile) withoutBlock(lines []string) (foreign []string, at int) {
	begin, end := h.markers()
	at, open := -1, -1
	for _, line := range lines {
		switch normalized(line) {
		case begin:
			open = len(foreign)
		case end:
			if open >= 0 {
				foreign = foreign[:open]
				if at < 0 {
					at = open
				}
			}
			open = -1
		default:
			if strings.HasPrefix(normalized(line), blockStart) {
				open = -1
			}
			foreign = append(foreign, line)
		}
	}
	if at < 0 {
		at = len(foreign)
	}
	return foreign, at
}

// normalized returns a line with single spaces between its fields, and without a byte order mark.
func normalized(line string) string {
	return strings.Join(strings.Fields(strings.ReplaceAll(line, byteOrderMark, "")), " ")
}

// startOfBlock returns i, or the start of another tool's block that holds line i. That tool would remove
// our block if it lay inside its own.
func startOfBlock(lines []string, i int) int {
	for j := i; j >= 0 && !strings.HasPrefix(normalized(lines[j]), blockEnd); j-- {
		if strings.HasPrefix(normalized(lines[j]), blockStart) {
			return j
		}
	}
	return i
}

// entry parses a line. A line without an address has no names.
func entry(line string) (addr netip.Addr, hosts []Host) {
	line, _, _ = strings.Cut(normalized(line), "#")
	fields := strings.Fields(line)
	if len(fields) < 2 {
		return addr, nil
	}
	addr, err := netip.ParseAddr(fields[0])
	for i := 1; i < len(fields) && err == nil; i++ {
		hosts = append(hosts, Host(strings.ToLower(strings.TrimSuffix(fields[i], "."))))
	}
	return addr, hosts
}

func contradiction(line string, t Table) (Host, netip.Addr, bool) {
	addr, hosts := entry(line)
	for _, host := range hosts {
		if want, ours := t[host]; ours && want != addr {
			return host, addr, true
		}
	}
	return "", netip.Addr{}, false
}

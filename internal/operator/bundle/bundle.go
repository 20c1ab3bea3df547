// Package bundle collects what a bug report needs. It reads no backup, journal segment, key or certificate,
// and takes the control files only as parsed, since a comment or a mistake in one may hold anything.
package bundle

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// Bundle is a set of files. The zero value is empty.
type Bundle struct {
	files   []file
	secrets secrets
	// Missing says what could not be collected, and why.
	Missing []string
}

type file struct{ name, content string }

// Names lists the files.
func (b *Bundle) Names() (names []string) {
	for _, f := range b.files {
		names = append(names, f.name)
	}
	return names
}

func (b *Bundle) add(name, content string, err error) {
	if err != nil {
		b.Missing = append(b.Missing, fmt.Sprintf("%s: %v", name, err))
		return
	}
	b.files = append(b.files, file{name, content})
}

// AddJSON adds a value, or notes why there is none.
func (b *Bundle) AddJSON(name string, value any, err error) {
	raw, encoding := json.MarshalIndent(value, "", "  ")
	b.secrets.findIn(raw)
	b.add(name, string(raw)+"\n", cmp.Or(err, encoding))
}

// AddStore adds what the store says of the cluster. It fails if there is no cluster there, or no way to ask.
func (b *Bundle) AddStore(ctx context.Context, o operator.Operator) error {
	files, err := control.ReadFiles(ctx, o.Store)
	if err != nil {
		b.add("the store", "", err)
		return err
	}
	status, statusErr := o.Status(ctx)
	record, _, recordErr := control.ReadRecord(ctx, o.Store)
	if statusErr != nil && record == nil && recordErr == nil {
		b.add("the store", "", statusErr)
		return statusErr
	}
	b.AddJSON("status.json", status, statusErr)
	b.AddJSON("record.json", record, recordErr)
	desired := files.Desired()
	desired.Request, _, err = control.ReadRequest(ctx, o.Store)
	b.AddJSON("desired.json", desired, err)
	history, err := o.History(ctx)
	b.AddJSON("history.json", history, err)
	repo, err := backup.New(o.Store, "", "")
	if err != nil {
		return err
	}
	backups, err := repo.List(ctx)
	b.AddJSON("backups.json", backups, err)
	return nil
}

// AddAgent adds what an agent serves. It fails if that does not answer with a status.
func (b *Bundle) AddAgent(ctx context.Context, a operator.Agent) error {
	folder := "agents/" + strings.NewReplacer(":", "_", "[", "", "]", "").Replace(string(a))
	status, err := a.Status(ctx)
	b.AddJSON(folder+"/status.json", status, err)
	if err != nil {
		return err
	}
	metrics, err := a.Get(ctx, "/metrics")
	b.add(folder+"/metrics.txt", string(metrics), err)
	return nil
}

// Write writes the files as a gzipped tar, and hides in all of them the secrets that were found in any.
func (b *Bundle) Write(w io.Writer) error {
	files := b.files
	if len(b.Missing) > 0 {
		files = append(files, file{"missing.txt", strings.Join(b.Missing, "\n") + "\n"})
	}
	compressed := gzip.NewWriter(w)
	archive := tar.NewWriter(compressed)
	for _, f := range files {
		content := b.secrets.hide(f.content)
		header := &tar.Header{Name: "etcd-pilot-support/" + f.name, Mode: 0o600, Size: int64(len(content)), ModTime: time.Now()}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.WriteString(archive, content); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), compressed.Close())
}

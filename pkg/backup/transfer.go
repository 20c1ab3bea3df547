package backup

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

// countingWriter counts what passes through it.
type countingWriter struct {
	io.Writer
	bytes int64
}

func (c *countingWriter) Write(p []byte) (int, error) {
	c.bytes += int64(len(p))
	return c.Writer.Write(p)
}

// outgoing is an object that has been written in full, and that the store has not confirmed yet.
type outgoing struct {
	sha256 string
	bytes  int64
	// wait returns the store's answer. It must be called exactly once.
	wait func() error
}

// upload streams what fill writes to a key, encrypted if there are recipients. After an error,
// the upload has been aborted.
func (r *Repo) upload(ctx context.Context, key store.Key, to []cluster.Recipient, fill func(io.Writer) error) (outgoing, error) {
	pr, pw := io.Pipe()
	answer := make(chan error, 1)
	go func() {
		err := r.store.Upload(ctx, key, pr)
		pr.CloseWithError(err)
		answer <- err
	}()
	sum := sha256.New()
	counted := &countingWriter{Writer: io.MultiWriter(sum, pw)}
	w := bufio.NewWriterSize(counted, 256<<10)
	err := encrypt(w, to, fill)
	if err == nil {
		err = w.Flush()
	}
	pw.CloseWithError(err)
	if err != nil {
		<-answer
		return outgoing{}, err
	}
	return outgoing{hex.EncodeToString(sum.Sum(nil)), counted.bytes, func() error { return <-answer }}, nil
}

// source remembers a read error of the store, which the decoders above it would otherwise report as damaged data.
type source struct {
	io.Reader
	err error
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if err != nil && err != io.EOF {
		s.err = err
	}
	return n, err
}

// download hands use the plain content of a key, and then checks the stored bytes against a
// checksum, if one is given. Damaged data gives ErrUnusable; a failure of the store or the disk does not.
func (r *Repo) download(ctx context.Context, key store.Key, want string, use func(io.Reader) error) error {
	body, err := r.store.Download(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return unusable{fmt.Errorf("%s is missing", key)}
	} else if err != nil {
		return err
	}
	defer body.Close()
	from, sum := &source{Reader: body}, sha256.New()
	in := bufio.NewReaderSize(io.TeeReader(from, sum), 256<<10)
	plain, err := r.decrypt(in)
	if err == nil {
		err = use(plain)
	}
	if err == nil {
		_, _ = io.Copy(io.Discard, in)
		if want != "" && hex.EncodeToString(sum.Sum(nil)) != want {
			err = errors.New("it does not match its SHA-256")
		}
	}
	_, onDisk := errors.AsType[*os.PathError](err)
	switch {
	case from.err != nil:
		return from.err
	case err == nil, onDisk, errors.Is(err, ErrNoRoom), errors.Is(err, ErrUnusable):
		return err
	case errors.Is(err, ErrNoKey):
		return fmt.Errorf("cannot read %s: %w", key, err)
	default:
		return unusable{fmt.Errorf("%s is damaged: %w", key, err)}
	}
}

func zstdWriter(w io.Writer) *zstd.Encoder {
	e, _ := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20), zstd.WithEncoderConcurrency(2))
	return e
}

func zstdReader(r io.Reader) *zstd.Decoder {
	d, _ := zstd.NewReader(r, zstd.WithDecoderMaxWindow(8<<20), zstd.WithDecoderConcurrency(1))
	return d
}

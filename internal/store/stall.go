package store

import (
	"context"
	"errors"
	"io"
	"time"
)

var errStalled = errors.New("the transfer stood still for a minute")

// watched is a stream whose context ends when nothing has been read from it for stallTimeout.
type watched struct {
	from   io.Reader
	timer  *time.Timer
	cause  func() error
	cancel context.CancelCauseFunc
}

func watch(parent context.Context) (context.Context, *watched) {
	ctx, cancel := context.WithCancelCause(parent)
	return ctx, &watched{
		timer:  time.AfterFunc(stallTimeout, func() { cancel(errStalled) }),
		cause:  func() error { return context.Cause(ctx) },
		cancel: cancel,
	}
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.from.Read(p)
	w.timer.Reset(stallTimeout)
	return n, err
}

func (w *watched) stop() {
	w.timer.Stop()
	w.cancel(nil)
}

// explainStall replaces "context canceled" with the stall that caused it.
func (w *watched) explainStall(err error) error {
	if err != nil && errors.Is(w.cause(), errStalled) {
		return errStalled
	}
	return err
}

type download struct {
	watched *watched
	body    io.Closer
	explain func(error) error
}

func (d download) Read(p []byte) (int, error) {
	n, err := d.watched.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = d.explain(d.watched.explainStall(err))
	}
	return n, err
}

func (d download) Close() error {
	defer d.watched.stop()
	return d.body.Close()
}

// Package supervisor keeps etcd running and its client port open, whatever happens to the agent.
//
// The process that systemd or kubelet starts is a [Supervisor]. It runs the agent as a second child, and starts and
// stops etcd as that tells it to. It knows nothing of the store or of gossip. When it ends, so does etcd.
package supervisor

import (
	"context"
	"fmt"
	"io"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"
	"sync"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/host/forward"
)

// Supervisor owns a master's etcd processes and its client port.
type Supervisor struct {
	// ctx ends when the whole is to stop.
	ctx    context.Context
	output func(line string)
	notify func(state string)
	port   *forward.Port

	mu      sync.Mutex
	members map[ID]*member
	// program has the linked-in etcd. It is nil for this process's own.
	program *os.File
}

// member is an etcd that has been started, and whose exit no agent has been told of yet.
type member struct {
	Running
	process *etcd.Process
	// killed is true once it can write no more, though the kernel may take a while to free its memory.
	killed bool
}

// New returns a supervisor that runs nothing yet. It gives output each line that etcd logs, and notify what the agent
// has to tell systemd.
func New(ctx context.Context, output, notify func(string)) *Supervisor {
	return &Supervisor{ctx: ctx, output: output, notify: notify, port: forward.New(), members: map[ID]*member{}}
}

// Serve answers one run of the agent. It returns once that has hung up, and all that it asked for has been done.
func (s *Supervisor) Serve(conn io.ReadWriteCloser) {
	codec := &hangUpCodec{ServerCodec: jsonrpc.NewServerCodec(conn), hungUp: make(chan struct{})}
	server := rpc.NewServer()
	_ = server.RegisterName(service, &session{s, codec.hungUp})
	server.ServeCodec(codec)
}

// hangUpCodec closes a channel once there are no more requests.
type hangUpCodec struct {
	rpc.ServerCodec
	hungUp chan struct{}
}

func (c *hangUpCodec) ReadRequestHeader(r *rpc.Request) error {
	err := c.ServerCodec.ReadRequestHeader(r)
	if err != nil {
		close(c.hungUp)
	}
	return err
}

// Close stops every etcd that the agent has left running, and closes the port.
func (s *Supervisor) Close() {
	for _, m := range s.running() {
		s.stop(m, Stop{Grace: 5 * time.Second})
	}
	s.port.Close()
}

func (s *Supervisor) running() (all []*member) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.members {
		if !m.process.Exited() {
			all = append(all, m)
		}
	}
	return all
}

func (s *Supervisor) member(id ID) (*member, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := s.members[id]; m != nil {
		return m, nil
	}
	return nil, fmt.Errorf("etcd process %d has gone", id)
}

func (s *Supervisor) stop(m *member, how Stop) cluster.Exit {
	s.port.Withdraw(m.Member)
	if how.Drain == 0 {
		s.port.Drain(m.Member, 0)
	}
	if how.Kill {
		m.process.Halt()
		return cluster.Exit{}
	}
	m.process.Terminate()
	s.port.Drain(m.Member, how.Drain)
	return m.process.End(how.Grace)
}

// session has the calls of one run of the agent, in the form that net/rpc wants. [Client] documents them.
type session struct {
	*Supervisor
	hungUp <-chan struct{}
}

func (s *session) Hello(_ none, reply *Greeting) error {
	running := s.running()
	s.mu.Lock()
	defer s.mu.Unlock()
	reply.Protocol, s.members = protocol, map[ID]*member{}
	for _, m := range running {
		if m.killed {
			m.process.Exit()
			continue
		}
		s.members[m.ID], reply.Running = m, append(reply.Running, m.Running)
	}
	return nil
}

func (s *session) Start(start Start, reply *Running) error {
	m := &member{Running: start.Running}
	if m.Open {
		if err := s.port.Open(m.Member); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var err error
	if m.process, err = start.Command.Start(s.program, s.output); err != nil {
		s.port.Withdraw(m.Member)
		return err
	}
	go func() {
		m.process.Exit()
		s.port.Withdraw(m.Member)
	}()
	m.PID, s.members[m.ID] = m.process.PID(), m
	*reply = m.Running
	return nil
}

func (s *session) Open(id ID, _ *none) error {
	m, err := s.member(id)
	if err != nil {
		return err
	}
	if err := s.port.Open(m.Member); err != nil {
		return err
	}
	if m.process.Exited() { // the withdrawal that follows its exit may have come before Open
		s.port.Withdraw(m.Member)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	m.Open = true
	return nil
}

func (s *session) Stop(how Stop, reply *cluster.Exit) error {
	m, err := s.member(how.ID)
	if err != nil {
		return err
	}
	s.mu.Lock()
	m.killed = how.Kill
	s.mu.Unlock()
	*reply = s.stop(m, how)
	return nil
}

func (s *session) Wait(id ID, reply *cluster.Exit) error {
	m, err := s.member(id)
	if err != nil {
		return err
	}
	select {
	case <-s.hungUp:
		return io.EOF
	case <-m.process.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members[id] == m { // the next run of the agent numbers its own afresh
		delete(s.members, id)
	}
	*reply = m.process.Exit()
	return nil
}

func (s *session) LogConflicts(id ID, reply *bool) error {
	m, err := s.member(id)
	if err == nil {
		*reply = m.process.LogConflicts()
	}
	return err
}

func (s *session) SetDetour(d forward.Detour, _ *none) error {
	s.port.SetDetour(d)
	return nil
}

func (s *session) Notify(state string, _ *none) error {
	s.notify(state)
	return nil
}

func (s *session) State(_ none, reply *State) error {
	*reply = State{Stopping: s.ctx.Err() != nil, Listening: s.port.Listening()}
	return nil
}

func (s *session) Clients(_ none, reply *forward.Clients) error {
	*reply = s.port.Clients()
	return nil
}

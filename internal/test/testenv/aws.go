package testenv

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
)

// Bucket exists on every S3 server started here.
const Bucket = "pilot"

const accessKey, secretKey, region = "test", "testtest", "us-east-1"

// Interceptor stands between a client and a server. It passes a request on by calling next.
type Interceptor func(w http.ResponseWriter, r *http.Request, next http.Handler)

// Server is a local stand-in for an AWS service, behind a proxy that can inject faults.
type Server struct {
	URL       string
	variable  string // the SDK's name for this service's endpoint
	front     *http.Server
	intercept atomic.Pointer[Interceptor]
	stop      func()
}

func serve(host, variable string, backend http.Handler, stop func()) (*Server, error) {
	l, err := net.Listen("tcp", host+":0")
	if err != nil {
		return nil, err
	}
	s := &Server{URL: "http://" + l.Addr().String(), variable: variable, stop: stop}
	s.Intercept(nil)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*s.intercept.Load())(w, r, backend) })
	s.front = &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: handler}
	go s.front.Serve(l) //nolint:errcheck // it ends with Close
	return s, nil
}

// Intercept passes every later request through f. With nil, requests go straight to the server again.
func (s *Server) Intercept(f Interceptor) {
	if f == nil {
		f = func(w http.ResponseWriter, r *http.Request, next http.Handler) { next.ServeHTTP(w, r) }
	}
	s.intercept.Store(&f)
}

// Delay adds d to every request.
func (s *Server) Delay(d time.Duration) {
	s.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		time.Sleep(d)
		next.ServeHTTP(w, r)
	})
}

// Refuse answers as AWS does with an error of this status and code.
func Refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>put in by a test</Message></Error>", code)
}

// Env returns variables that point the AWS SDK at s, and hide this machine's own AWS configuration.
func (s *Server) Env() []string {
	return []string{
		s.variable + "=" + s.URL, "AWS_EC2_METADATA_DISABLED=true", "AWS_REGION=" + region,
		"AWS_ACCESS_KEY_ID=" + accessKey, "AWS_SECRET_ACCESS_KEY=" + secretKey, "AWS_SESSION_TOKEN=", "AWS_PROFILE=",
		"AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
	}
}

// Setenv applies Env to this process until t ends.
func (s *Server) Setenv(t *testing.T) { setenv(t, s.Env()) }

func setenv(t *testing.T, pairs []string) {
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
}

// Config returns an SDK configuration for s that does not depend on the environment.
func (s *Server) Config() aws.Config {
	return aws.Config{
		Region: region, BaseEndpoint: &s.URL, Credentials: credentials.NewStaticCredentialsProvider(accessKey, secretKey, ""),
	}
}

// S3 returns a client of an S3 server.
func (s *Server) S3() *s3.Client {
	return s3.NewFromConfig(s.Config(), func(o *s3.Options) {
		o.UsePathStyle, o.ResponseChecksumValidation = true, aws.ResponseChecksumValidationWhenRequired
	})
}

// Close stops the server.
func (s *Server) Close() {
	_ = s.front.Close()
	s.stop()
}

// StartS3 serves S3 from this process on a local address, with gofakes3.
func StartS3(host string) (*Server, error) {
	backend := s3mem.New()
	if err := backend.CreateBucket(Bucket); err != nil {
		return nil, err
	}
	return serve(host, "AWS_ENDPOINT_URL_S3", gofakes3.New(backend).Server(), func() {})
}

// S3 is StartS3 for tests.
func S3(t testing.TB) *Server {
	t.Helper()
	s, err := StartS3("127.0.0.1")
	Must(t, err)
	t.Cleanup(s.Close)
	return s
}

// Seaweed starts SeaweedFS, a real S3 server.
func Seaweed(t testing.TB) *Server {
	t.Helper()
	weed, dir, addr := Program(t, "weed"), t.TempDir(), Addr(t)
	identities := filepath.Join(dir, "s3.json")
	err := os.WriteFile(identities, fmt.Appendf(nil, `{"identities":[{"name":"t","credentials":[{"accessKey":%q,"secretKey":%q}],`+
		`"actions":["Admin","Read","Write","List","Tagging"]}]}`, accessKey, secretKey), 0o600)
	Must(t, err)
	// It also listens on 127.0.0.1, so it needs unique ports as well as a unique address.
	base := 10000 + (int(addr.As4()[2])<<8|int(addr.As4()[3]))%2000*10
	args := []string{
		"server", "-dir=" + dir, "-ip=" + addr.String(), "-ip.bind=" + addr.String(), "-s3.ip.bind=" + addr.String(),
		"-master.telemetry=false", "-master.peers=none", "-filer", "-s3", "-s3.port.iceberg=0", "-s3.config=" + identities,
		"-master.volumeSizeLimitMB=256", "-volume.max=200", "-volume.preStopSeconds=0", "-volume.minFreeSpacePercent=0",
	}
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		args = append(args, fmt.Sprintf("-%s.port=%d", part, base+2*i), fmt.Sprintf("-%s.port.grpc=%d", part, base+2*i+1))
	}
	s := startServer(t, "AWS_ENDPOINT_URL_S3", netip.AddrPortFrom(addr, uint16(base)), exec.Command(weed, args...))
	// It accepts one write at once, but then stalls until it has created all its volumes. So wait for several.
	for range 3 {
		Eventually(t, time.Minute, func() error {
			_, _ = s.S3().CreateBucket(context.Background(), &s3.CreateBucketInput{Bucket: new(Bucket)})
			ready := &s3.PutObjectInput{Bucket: new(Bucket), Key: new("ready"), Body: strings.NewReader("y")}
			_, err := s.S3().PutObject(context.Background(), ready)
			return err
		})
	}
	return s
}

// MotoS3 starts moto's S3, which keeps lifecycle rules as AWS does. Its conditional writes are not atomic.
func MotoS3(t testing.TB) *Server {
	t.Helper()
	s, _ := startMoto(t, "AWS_ENDPOINT_URL_S3")
	_, err := s.S3().CreateBucket(context.Background(), &s3.CreateBucketInput{Bucket: new(Bucket)})
	Must(t, err)
	return s
}

// MotoEC2 starts moto's EC2.
func MotoEC2(t testing.TB) *Server {
	t.Helper()
	s, _ := startMoto(t, "AWS_ENDPOINT_URL_EC2")
	return s
}

// startMoto starts moto, and also returns the address at which it listens behind the proxy.
func startMoto(t testing.TB, variable string) (*Server, netip.AddrPort) {
	t.Helper()
	listen := netip.AddrPortFrom(Addr(t), 5000)
	cmd := exec.Command(Program(t, "moto_server"), "-H", listen.Addr().String(), "-p", "5000")
	return startServer(t, variable, listen, cmd), listen
}

// startServer runs a server program until t ends, and returns once it listens.
func startServer(t testing.TB, variable string, listen netip.AddrPort, cmd *exec.Cmd) *Server {
	t.Helper()
	cmd.Dir = t.TempDir()
	cmd.Env = append(os.Environ(), "AWS_EC2_METADATA_DISABLED=true", "MOTO_EC2_LOAD_DEFAULT_AMIS=false")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	Must(t, cmd.Start())
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: listen.String()})
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	s, err := serve("127.0.0.1", variable, proxy, func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	Must(t, err)
	t.Cleanup(s.Close)
	Eventually(t, time.Minute, func() error {
		conn, err := net.Dial("tcp", listen.String())
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return s
}

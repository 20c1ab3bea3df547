package e2e

import (
	"bytes"
	"io"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// The helpers in this file get at the store behind the agents' backs.

func (w world) prefix() string { return strings.TrimPrefix(w.Store, "s3://"+testenv.Bucket+"/") + "/" }

// put writes an object as an operator's own tools would.
func (w world) put(key, content string) {
	w.t.Helper()
	_, err := w.S3.S3().PutObject(w.t.Context(), &s3.PutObjectInput{
		Bucket: new(testenv.Bucket), Key: new(w.prefix() + key), Body: strings.NewReader(content),
	})
	must(w.t, err)
}

func (w world) get(key string) string {
	w.t.Helper()
	out, err := w.S3.S3().GetObject(w.t.Context(), &s3.GetObjectInput{Bucket: new(testenv.Bucket), Key: new(w.prefix() + key)})
	must(w.t, err)
	defer out.Body.Close()
	content, err := io.ReadAll(out.Body)
	must(w.t, err)
	return string(content)
}

func (w world) keys(prefix string) (keys []string) {
	w.t.Helper()
	out, err := w.S3.S3().ListObjectsV2(w.t.Context(), &s3.ListObjectsV2Input{
		Bucket: new(testenv.Bucket), Prefix: new(w.prefix() + prefix),
	})
	must(w.t, err)
	for _, o := range out.Contents {
		keys = append(keys, strings.TrimPrefix(*o.Key, w.prefix()))
	}
	return keys
}

func (w world) remove(prefix string) {
	w.t.Helper()
	for _, key := range w.keys(prefix) {
		_, err := w.S3.S3().DeleteObject(w.t.Context(), &s3.DeleteObjectInput{Bucket: new(testenv.Bucket), Key: new(w.prefix() + key)})
		must(w.t, err)
	}
}

// onRecord calls do in place of the store for each write of a record that holds a text.
func (w world) onRecord(text string, do func(rw http.ResponseWriter, record string, pass func(http.ResponseWriter))) {
	w.S3.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, "record.json") && strings.Contains(string(body), text) {
			do(rw, string(body), func(rw http.ResponseWriter) { next.ServeHTTP(rw, r) })
		} else {
			next.ServeHTTP(rw, r)
		}
	})
}

func unavailable(rw http.ResponseWriter, _ *http.Request, _ http.Handler) {
	testenv.Refuse(rw, http.StatusServiceUnavailable, "ServiceUnavailable")
}

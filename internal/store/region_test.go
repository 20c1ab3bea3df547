package store_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestASecondStoreMayBeInAnotherRegion(t *testing.T) {
	server := testenv.S3(t)
	server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.Header.Get("Authorization"), "/eu-north-1/") {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("X-Amz-Bucket-Region", "eu-north-1")
		testenv.Refuse(w, http.StatusMovedPermanently, "PermanentRedirect")
	})
	if on(t, server).Put(t.Context(), "key", []byte("x")) == nil {
		t.Fatal("the server took a request for another region")
	}
	s, err := store.OpenInAnyRegion(t.Context(), "s3://"+testenv.Bucket+"/p")
	must(t, err)
	must(t, s.Put(t.Context(), "key", []byte("x")))
	if s.URL() != "s3://"+testenv.Bucket+"/p" {
		t.Fatal(s.URL())
	}
}

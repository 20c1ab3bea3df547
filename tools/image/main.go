// Command image packs a static binary and CA roots into an image, with no Docker engine. It writes
// an OCI layout, and beside it a tar that "ctr images import" and "docker load" take.
//
// It is a module of its own, so that programs that import etcd-pilot do not inherit its dependencies.
// "make image" runs it.
package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// nsswitch is relative to the top of the checkout, as it is in the Dockerfile.
const nsswitch = "images/nsswitch.conf"

// kopsPrograms are what kops runs in its etcd-manager pod. The program does the job of each under that name.
var kopsPrograms = []string{"bin/sh", "etcd-manager", "go-runner", "ko-app/etcd-manager"}

func main() {
	binary := flag.String("binary", "", "the static etcd-pilot")
	arch := flag.String("arch", "amd64", "its architecture")
	roots := flag.String("roots", "/etc/ssl/certs/ca-certificates.crt", "a bundle of CA roots")
	tag := flag.String("tag", "dev", "the image's tag")
	out := flag.String("out", "dist/image", "the layout's directory")
	flag.Parse()
	if err := build(*binary, *roots, *arch, *tag, *out); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

// layerTar returns the image's only layer, uncompressed.
func layerTar(binary, roots string) ([]byte, error) {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	var errs []error
	for _, dir := range []string{"bin/", "etc/", "etc/ssl/", "etc/ssl/certs/", "ko-app/", "opt/", "usr/", "usr/bin/"} {
		errs = append(errs, w.WriteHeader(&tar.Header{Name: dir, Typeflag: tar.TypeDir, Mode: 0o755}))
	}
	errs = append(errs, w.WriteHeader(&tar.Header{Name: "tmp/", Typeflag: tar.TypeDir, Mode: 0o1777}))
	for _, f := range []struct {
		from, to string
		mode     int64
	}{
		{roots, "etc/ssl/certs/ca-certificates.crt", 0o644},
		{nsswitch, "etc/nsswitch.conf", 0o644},
		{binary, "usr/bin/etcd-pilot", 0o755},
	} {
		content, err := os.ReadFile(f.from)
		errs = append(errs, err, w.WriteHeader(&tar.Header{Name: f.to, Mode: f.mode, Size: int64(len(content))}))
		_, _ = w.Write(content) // Close reports a failure
	}
	for _, link := range kopsPrograms {
		errs = append(errs, w.WriteHeader(&tar.Header{Name: link, Typeflag: tar.TypeSymlink, Linkname: "/usr/bin/etcd-pilot", Mode: 0o777}))
	}
	err := errors.Join(append(errs, w.Close())...)
	return b.Bytes(), err
}

func build(binary, roots, arch, tag, out string) error {
	content, err := layerTar(binary, roots)
	if err != nil {
		return err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(base, &v1.ConfigFile{
		OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/usr/bin/etcd-pilot"}, Env: []string{"PATH=/usr/bin"}},
	})
	if err != nil {
		return err
	}
	if image, err = mutate.AppendLayers(image, layer); err != nil {
		return err
	}
	dir, err := layout.Write(out, empty.Index)
	if err != nil {
		return err
	}
	reference, err := name.NewTag("etcd-pilot:" + tag)
	if err != nil {
		return err
	}
	return errors.Join(
		dir.AppendImage(image, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag})),
		tarball.WriteToFile(out+".tar", reference, image))
}

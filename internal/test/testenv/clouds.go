package testenv

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
)

// Emulator is a local stand-in for a store other than S3, behind a proxy that can inject faults.
type Emulator struct {
	// Store is the URL of an empty bucket or container.
	Store string
	// Env has the variables that point the SDK at the emulator, so that it looks for no credentials.
	Env []string
	// URL is the proxy's.
	URL       string
	Intercept func(Interceptor)
}

// Setenv applies Env to this process until t ends.
func (e Emulator) Setenv(t *testing.T) { setenv(t, e.Env) }

// GCS starts fake-gcs-server, with a bucket that keeps old versions if asked to.
func GCS(t testing.TB, versioned bool) Emulator {
	t.Helper()
	listen := netip.AddrPortFrom(Addr(t), 4443)
	s := startServer(t, "", listen, exec.Command(Program(t, "fake-gcs-server"), "-backend", "memory", "-scheme", "http",
		"-host", listen.Addr().String(), "-port", "4443", "-external-url", "http://"+listen.String(), "-log-level", "error"))
	bucket := fmt.Sprintf(`{"name":%q,"versioning":{"enabled":%v}}`, Bucket, versioned)
	reply, err := http.Post(s.URL+"/storage/v1/b", "application/json", strings.NewReader(bucket))
	Must(t, err)
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		t.Fatalf("making a bucket gave %s", reply.Status)
	}
	return Emulator{"gs://" + Bucket, []string{"STORAGE_EMULATOR_HOST=" + s.URL}, s.URL, s.Intercept}
}

// AzureAccount exists on every Azurite started here.
const AzureAccount = "tests"

// Azure starts Azurite, Microsoft's emulator, which checks each request's signature.
func Azure(t testing.TB) Emulator {
	t.Helper()
	listen, key := netip.AddrPortFrom(Addr(t), 10000), base64.StdEncoding.EncodeToString([]byte(secretKey))
	s := startServer(t, "", listen, exec.Command("env", "AZURITE_ACCOUNTS="+AzureAccount+":"+key, Program(t, "azurite-blob"),
		"--blobHost", listen.Addr().String(), "--blobPort", "10000", "--inMemoryPersistence", "--silent", "--disableTelemetry",
		"--skipApiVersionCheck"))
	connection := fmt.Sprintf("DefaultEndpointsProtocol=http;AccountName=%s;AccountKey=%s;BlobEndpoint=%s/%[1]s", AzureAccount, key, s.URL)
	client, err := container.NewClientFromConnectionString(connection, Bucket, nil)
	Must(t, err)
	_, err = client.Create(t.Context(), nil)
	Must(t, err)
	env := []string{"AZURE_STORAGE_CONNECTION_STRING=" + connection, "AZURE_STORAGE_ACCOUNT="}
	return Emulator{"azureblob://" + AzureAccount + "/" + Bucket, env, s.URL, s.Intercept}
}

// Emulators start one of each kind, by the scheme of its URL.
var Emulators = map[string]func(testing.TB) Emulator{
	"gs": func(t testing.TB) Emulator { return GCS(t, false) }, "azureblob": Azure,
}

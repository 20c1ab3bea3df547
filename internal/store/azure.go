package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
)

// azureStore is a prefix in a container of Azure Blob Storage. A blob's Tag is its ETag.
type azureStore struct {
	azurePlace
	client *container.Client
}

type azurePlace struct {
	account, container string
	prefix             string // empty, or ends in "/"
}

var (
	azureAccount   = regexp.MustCompile(`^[a-z0-9]{3,24}$`)
	azureContainer = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{1,61}[a-z0-9]$`)
)

// azurePlaceOf reads azureblob://ACCOUNT/CONTAINER/PREFIX, as kops 1.36 has it. Earlier releases of kops leave the
// account out and set AZURE_STORAGE_ACCOUNT, and 1.36 still does so for etcd-manager.
func azurePlaceOf(a address) (p azurePlace, valid bool) {
	p.account = a.host
	p.container, p.prefix, _ = strings.Cut(asPrefix(a.path), "/")
	fromEnvironment := strings.TrimSpace(os.Getenv("AZURE_STORAGE_ACCOUNT"))
	if fromEnvironment != "" && (p.account != fromEnvironment || !azureContainer.MatchString(p.container)) {
		p = azurePlace{fromEnvironment, a.host, asPrefix(a.path)}
	}
	return p, azureAccount.MatchString(p.account) && azureContainer.MatchString(p.container)
}

var azureRetries = policy.RetryOptions{MaxRetries: 3, RetryDelay: 100 * time.Millisecond, MaxRetryDelay: 5 * time.Second}

func openAzure(p azurePlace) (*azureStore, error) {
	options := &container.ClientOptions{ClientOptions: azcore.ClientOptions{Retry: azureRetries}}
	if secret := strings.TrimSpace(os.Getenv("AZURE_STORAGE_CONNECTION_STRING")); secret != "" {
		client, err := container.NewClientFromConnectionString(secret, p.container, options)
		// The account's name begins the host's, or for an emulator the path. The SDK's error may quote the secret.
		if err != nil || !strings.Contains(client.URL(), "//"+p.account+".") && !strings.Contains(client.URL(), "/"+p.account+"/"+p.container) {
			return nil, fmt.Errorf("AZURE_STORAGE_CONNECTION_STRING is no connection string for the account %s: correct it, or unset it", p.account)
		}
		return &azureStore{p, client}, nil
	}
	credential, err := azidentity.NewDefaultAzureCredential(nil) // which contacts nothing until a token is needed
	if err != nil {
		return nil, errNoAzureCredentials
	}
	client, err := container.NewClient("https://"+p.account+".blob.core.windows.net/"+p.container, briefCredential{credential}, options)
	return &azureStore{p, client}, err
}

var errNoAzureCredentials = errors.New(`no Azure credentials gave a token: give the machine a managed identity, run "az login", ` +
	"or set AZURE_STORAGE_CONNECTION_STRING")

// briefCredential replaces the SDK's account of every source that it has tried, which takes many lines.
type briefCredential struct{ azcore.TokenCredential }

func (c briefCredential) GetToken(ctx context.Context, o policy.TokenRequestOptions) (azcore.AccessToken, error) {
	token, err := c.TokenCredential.GetToken(ctx, o)
	if err != nil {
		return token, cmp.Or(ctx.Err(), errNoAzureCredentials)
	}
	return token, nil
}

func (s *azureStore) URL() string {
	return strings.TrimSuffix("azureblob://"+s.account+"/"+s.container+"/"+s.prefix, "/")
}

func (s *azureStore) blob(key Key) *blockblob.Client {
	return s.client.NewBlockBlobClient(s.prefix + string(key))
}

func (s *azureStore) key(item *container.BlobItem) Key {
	return Key(strings.TrimPrefix(*item.Name, s.prefix))
}

// smallAzureCall bounds a request that carries so many bytes, and each attempt at it.
func smallAzureCall(ctx context.Context, bytes int) (context.Context, context.CancelFunc) {
	retries := azureRetries
	retries.TryTimeout = attemptTime(bytes)
	return context.WithTimeout(policy.WithRetryOptions(ctx, retries), callTimeout)
}

func azureAnswer(err error) *azcore.ResponseError {
	answer, _ := errors.AsType[*azcore.ResponseError](err)
	return cmp.Or(answer, &azcore.ResponseError{})
}

func (s *azureStore) explain(verb string, key Key, err error) error {
	switch answer := azureAnswer(err); {
	case err == nil:
		return nil
	case errors.Is(err, errNoAzureCredentials):
		err = errNoAzureCredentials
	case bloberror.HasCode(err, bloberror.BlobNotFound):
		err = ErrNotFound
	case bloberror.HasCode(err, bloberror.ContainerNotFound):
		err = noPlace("the container does not exist: check --store")
	case answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden:
		err = fmt.Errorf("%w (%.80q): check the credentials, and that they have the role Storage Blob Data Contributor",
			ErrDenied, answer.ErrorCode)
	case answer.StatusCode != 0:
		err = fmt.Errorf("HTTP %d %.80q", answer.StatusCode, answer.ErrorCode)
	default:
		err = briefly(err)
	}
	return fmt.Errorf("%s %s/%s: %w", verb, s.URL(), key, err)
}

var errNoETag = errors.New("the server sent no ETag")

func (s *azureStore) Get(ctx context.Context, key Key, limit int64) ([]byte, Tag, error) {
	ctx, cancel := smallAzureCall(ctx, 0)
	defer cancel()
	out, err := s.blob(key).DownloadStream(ctx, nil)
	if err != nil {
		return nil, Absent, s.explain("read", key, err)
	}
	defer out.Body.Close()
	if out.ETag == nil {
		return nil, Absent, s.explain("read", key, errNoETag)
	}
	body, err := readLimited(out.Body, limit)
	return body, Tag(*out.ETag), s.explain("read", key, err)
}

func (s *azureStore) put(ctx context.Context, key Key, body []byte, condition *blob.ModifiedAccessConditions) (Tag, error) {
	ctx, cancel := smallAzureCall(ctx, len(body))
	defer cancel()
	out, err := s.blob(key).Upload(ctx, streaming.NopCloser(bytes.NewReader(body)),
		&blockblob.UploadOptions{AccessConditions: &blob.AccessConditions{ModifiedAccessConditions: condition}})
	if err != nil || out.ETag == nil {
		return Absent, cmp.Or(err, errNoETag)
	}
	return Tag(*out.ETag), nil
}

func (s *azureStore) Put(ctx context.Context, key Key, body []byte) error {
	_, err := s.put(ctx, key, body, nil)
	return s.explain("write", key, err)
}

func (s *azureStore) Swap(ctx context.Context, key Key, body []byte, old Tag) (Tag, error) {
	condition := &blob.ModifiedAccessConditions{IfMatch: new(azcore.ETag(old))}
	if old == Absent {
		condition = &blob.ModifiedAccessConditions{IfNoneMatch: new(azcore.ETagAny)}
	}
	tag, err := s.put(ctx, key, body, condition)
	if err != nil {
		tag, err = failedSwap{key, body, old, azureAnswer(err).StatusCode, err}.settle(ctx, s)
	}
	return tag, s.explain("write", key, err)
}

// Upload stages blocks, which become the blob only once all are there. Azure removes the others after a week.
func (s *azureStore) Upload(ctx context.Context, key Key, r io.Reader) error {
	return s.explain("write", key, uploadWhole(ctx, r, func(ctx context.Context, r io.Reader) error {
		_, err := s.blob(key).UploadStream(ctx, r, &blockblob.UploadStreamOptions{BlockSize: 4 << 20, Concurrency: 3})
		return err
	}))
}

func (s *azureStore) Download(ctx context.Context, key Key) (io.ReadCloser, error) {
	ctx, watched := watch(ctx)
	out, err := s.blob(key).DownloadStream(ctx, nil)
	if err != nil {
		defer watched.stop()
		return nil, s.explain("read", key, watched.explainStall(err))
	}
	watched.from = out.Body
	return download{watched, out.Body, func(err error) error { return s.explain("read", key, err) }}, nil
}

// list stops after the page that reaches the key before, unless that is empty. It always starts at the prefix.
func (s *azureStore) list(ctx context.Context, prefix, before Key, versions bool) (found []*container.BlobItem, err error) {
	pages := s.client.NewListBlobsFlatPager(&container.ListBlobsFlatOptions{
		Prefix: new(s.prefix + string(prefix)), Include: container.ListBlobsInclude{Versions: versions},
	})
	for pages.More() && (before == "" || len(found) == 0 || s.key(found[len(found)-1]) < before) {
		pageCtx, cancel := context.WithTimeout(ctx, stallTimeout) // a page has 5,000 blobs
		page, err := pages.NextPage(pageCtx)
		cancel()
		if err != nil {
			return nil, err
		}
		if page.Segment == nil || slices.ContainsFunc(page.Segment.BlobItems, incomplete) {
			return nil, errors.New("the server's listing is incomplete")
		}
		found = append(found, page.Segment.BlobItems...)
	}
	return found, nil
}

func incomplete(item *container.BlobItem) bool {
	return item.Name == nil || item.Properties == nil || item.Properties.ContentLength == nil || item.Properties.LastModified == nil
}

func (s *azureStore) List(ctx context.Context, prefix, after, before Key) ([]Object, error) {
	narrowed := prefix
	if shared := commonPrefix(after, before); strings.HasPrefix(string(shared), string(prefix)) {
		narrowed = shared
	}
	found, err := s.list(ctx, narrowed, before, false)
	if err != nil {
		return nil, s.explain("list", prefix, err)
	}
	var objects []Object
	for _, item := range found {
		if between(s.key(item), after, before) {
			objects = append(objects, Object{s.key(item), *item.Properties.ContentLength, *item.Properties.LastModified})
		}
	}
	return objects, nil
}

func (s *azureStore) delete(ctx context.Context, key Key, target *blockblob.Client, options *blob.DeleteOptions) error {
	ctx, cancel := smallAzureCall(ctx, 0)
	defer cancel()
	if _, err := target.Delete(ctx, options); !bloberror.HasCode(err, bloberror.BlobNotFound) {
		return s.explain("delete", key, err)
	}
	return nil
}

func (s *azureStore) Delete(ctx context.Context, keys ...Key) error {
	withSnapshots := &blob.DeleteOptions{DeleteSnapshots: new(blob.DeleteSnapshotsOptionTypeInclude)}
	return forEach(ctx, keys, func(ctx context.Context, key Key) error { return s.delete(ctx, key, s.blob(key), withSnapshots) })
}

// Purge deletes the blobs first, since Azure lets only a version that is not the current one be deleted by its ID.
func (s *azureStore) Purge(ctx context.Context, keys ...Key) error {
	if err := s.Delete(ctx, keys...); err != nil || len(keys) == 0 {
		return err
	}
	keys = slices.Sorted(slices.Values(keys))
	first, last := keys[0], keys[len(keys)-1]
	versions, err := s.list(ctx, commonPrefix(first, last), last+"!", true)
	if err != nil {
		return s.explain("list the versions of", first, err)
	}
	return forEach(ctx, versions, func(ctx context.Context, item *container.BlobItem) error {
		if _, wanted := slices.BinarySearch(keys, s.key(item)); !wanted || item.VersionID == nil {
			return nil
		}
		version, err := s.blob(s.key(item)).WithVersionID(*item.VersionID)
		if err != nil {
			return s.explain("delete", s.key(item), err)
		}
		return s.delete(ctx, s.key(item), version, nil)
	})
}

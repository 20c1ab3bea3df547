package etcdv3

import (
	"cmp"

	"go.etcd.io/etcd/server/v3/storage/schema"
)

// DisableAuth turns authentication off in the database at path. Its users and roles stay.
func DisableAuth(path string) error {
	db, err := Edit(path)
	if err != nil {
		return err
	}
	return cmp.Or(db.set(schema.Auth.Name(), schema.AuthEnabledKeyName, []byte{0}), db.Close())
}

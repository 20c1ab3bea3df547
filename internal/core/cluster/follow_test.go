package cluster

import "testing"

func TestFollowSpec(t *testing.T) {
	for _, c := range []struct {
		name                     string
		follow                   bool
		specWas, spec, key, want string
	}{
		{"an edit wins over the key", true, "3.5.36", "3.6.17", "3.5.36", "3.6.17"},
		{"so does a downgrade", true, "3.6.17", "3.5.36", "3.6.17", "3.5.36"},
		{"but not without the setting", false, "3.5.36", "3.6.17", "3.5.36", "3.5.36"},
		{"a key wins over a spec that has not changed", true, "3.5.36", "3.5.36", "3.6.17", "3.6.17"},
		{"a new patch of an earlier minor is no downgrade", true, "3.5.21", "3.5.36", "3.6.17", "3.6.17"},
	} {
		desired := Desired{Key: MustVersion(c.key), Spec: Spec{3, MustVersion(c.spec)}, Settings: &Settings{FollowSpec: c.follow}}
		once := Goal{Members: 3, Version: desired.Key, SpecVersion: MustVersion(c.specWas)}.With(desired)
		if twice := once.With(desired); once.Version.String() != c.want || twice.Version != once.Version {
			t.Errorf("%s: got %s, and then %s", c.name, once.Version, twice.Version)
		}
		desired.Key = MustVersion("3.7.4")
		if later := once.With(desired); later.Version != desired.Key {
			t.Errorf("%s: a later key gives %s", c.name, later.Version)
		}
	}
}

package adopt

// NotedFlags returns the flags that an agent has noted of the etcd that ran in dataDir, or nil if it has noted none.
func NotedFlags(home, dataDir string) (map[string]string, error) {
	m := Member{DataDir: dataDir}
	err := m.readSeen(home)
	return m.flags, err
}

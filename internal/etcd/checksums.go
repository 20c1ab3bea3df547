package etcd

// knownChecksums has the SHA-256 of release archives from before 3.4.0, which publish no SHA256SUMS.
// Each is the value that the project named above it pinned for its own download of that archive.
// Signatures cannot stand in: some releases have none, and others were signed with personal keys.
var knownChecksums = map[string]string{
	// github.com/kubernetes-sigs/etcd-manager, Bazel rules at 5287ad49 and d58a0b3b
	"etcd-v2.2.1-linux-amd64.tar.gz":  "59f7985c81b6bc551246c165c2fd83e33a063875e4e0c61920b1d90a4910f462",
	"etcd-v3.1.12-linux-amd64.tar.gz": "4b22184bef1bba8b4908b14bae6af4a6d33ec2b91e4f7a240780e07fa43f2111",
	"etcd-v3.2.18-linux-amd64.tar.gz": "b729db0732448064271ea6fdcb901773c4fe917763ca07776f22d0e5e0bd4097",
	"etcd-v3.2.18-linux-arm64.tar.gz": "085c13764af02ca2762cbacade374583a532d4f75a7b996a62f67f8f044641e6",
	"etcd-v3.2.24-linux-amd64.tar.gz": "947849dbcfa13927c81236fb76a7c01d587bbab42ab1e807184cd91b026ebed7",
	"etcd-v3.2.24-linux-arm64.tar.gz": "7d3db622fb8d22a669a9351e1002ed2a7a776004a4a35888734bf39323889390",
	"etcd-v3.3.10-linux-amd64.tar.gz": "1620a59150ec0a0124a65540e23891243feb2d9a628092fb1edcc23974724a45",
	"etcd-v3.3.10-linux-arm64.tar.gz": "5ec97b0b872adce275b8130d19db314f7f2b803aeb24c4aae17a19e2d66853c4",
	"etcd-v3.3.13-linux-amd64.tar.gz": "2c2e2a9867c1c61697ea0d8c0f74c7e9f1b1cf53b75dff95ca3bc03feb19ea7e",
	"etcd-v3.3.13-linux-arm64.tar.gz": "ff76e534db8378f112b48c445944069fc9923bef04dae4d66e36801da13cc8a1",
	"etcd-v3.3.17-linux-amd64.tar.gz": "8c1168a24d17a2d6772f8148ea35d4f3398c51f1e23db90c849d506adb387060",
	"etcd-v3.3.17-linux-arm64.tar.gz": "0ea20dfbf3085f584f788287fd398979d0f1271549be6497d81ec635b9b4c121",

	// github.com/kubernetes-sigs/kubespray, roles/download/defaults/main.yml at c4beee38f, 3617ae31f and 1a1fe9966
	"etcd-v2.3.7-linux-amd64.tar.gz":  "ab102d271026a4060c9f85ecad11f454d82b1df7b8e676cc3da69f67eb078729",
	"etcd-v3.2.26-linux-amd64.tar.gz": "127d4f2097c09d929beb9d3784590cc11102f4b4d4d4da7ad82d5c9e856afd38",
	"etcd-v3.2.26-linux-arm64.tar.gz": "c219b254ece7d7e308ae41569fa240dbae2de460bed818ee39b408b73f6360ef",
	"etcd-v3.3.12-linux-amd64.tar.gz": "dc5d82df095dae0a2970e4d870b6929590689dd707ae3d33e7b86da0f7f211b6",
	"etcd-v3.3.12-linux-arm64.tar.gz": "170b848ac1a071fe7d495d404a868a2c0090750b2944f8a260ef1c6125b2b4f4",

	// github.com/sous-chefs/etcd, libraries/ at 8158750 and 9be3694
	"etcd-v2.2.2-linux-amd64.tar.gz":  "90aff7364caa43932fd46974825af20e0ecb70fe7e01981e2d3a496106f147e7",
	"etcd-v3.2.14-linux-amd64.tar.gz": "f77398f558ff19b65a0bf978b47868e03683f27090c56c054415666b1d78bf42",
	"etcd-v3.2.15-linux-amd64.tar.gz": "dff8ae43c49d8c21f9fc1fe5507cc2e86455994ac706b7d92684f389669462a9",
	"etcd-v3.2.6-linux-amd64.tar.gz":  "8186aa554c3eddfa16880fecc27f70bf24b57560d9187679a09331af651ea59c",

	// github.com/sky-uk/merlin, e2e/e2e.go at 18f17ac
	"etcd-v2.3.8-linux-amd64.tar.gz": "3431112f97105733aabb95816df99e44beabed2cc96201679e3b3b830ac35282",
}

package main

import "testing"

func TestAStaleReadIsCaught(t *testing.T) {
	history := []access{
		{"a", "1", true, 0, 1}, {"a", "2", true, 2, unknown}, {"a", "2", false, 3, 4},
		{"b", "", false, 0, 1}, {"c", "", false, 0, 1},
	}
	if err := linearizable(history); err != nil {
		t.Fatal(err)
	}
	if linearizable(append(history, access{"a", "1", false, 5, 6})) == nil {
		t.Fatal("a read went back in time unnoticed")
	}
}

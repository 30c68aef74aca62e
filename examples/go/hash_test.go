package main

import (
	"encoding/json"
	"os"
	"testing"
)

func TestHashesMatchTheSharedVectors(t *testing.T) {
	file, err := os.ReadFile("../../tests/data/request-hashes.json")
	if err != nil {
		t.Fatal(err)
	}
	var vectors []struct {
		Name, Tool, Key, Canonical, Hash string
		Arguments                        json.RawMessage
	}
	if err := json.Unmarshal(file, &vectors); err != nil || len(vectors) == 0 {
		t.Fatalf("read %d vectors: %v", len(vectors), err)
	}
	for _, vector := range vectors {
		t.Run(vector.Name, func(t *testing.T) {
			form, err := canonicalRequest(vector.Tool, vector.Arguments)
			if err != nil || string(form) != vector.Canonical {
				t.Errorf("form %s (%v), want %s", form, err, vector.Canonical)
			}
			hash, err := RequestHash(vector.Tool, vector.Arguments, vector.Key)
			if err != nil || hash != vector.Hash {
				t.Errorf("hash %s (%v), want %s", hash, err, vector.Hash)
			}
		})
	}
}

func TestArgumentsMustBeAnObject(t *testing.T) {
	for _, arguments := range []string{``, `[1]`, `{"cut": "sho`} {
		if hash, err := RequestHash("charge", json.RawMessage(arguments), ""); err == nil {
			t.Errorf("%q was hashed to %s", arguments, hash)
		}
	}
}

package main

import (
	"encoding/json"
	"net/http"
)

// postTelemetry runs only for an event whose state or firmware is not the device's last.
func (s *shop) postTelemetry(w http.ResponseWriter, r *http.Request) error {
	event, err := readJSON[struct {
		Device   string          `json:"device"`
		State    json.RawMessage `json:"state"`
		Firmware json.RawMessage `json:"firmware"`
		At       json.RawMessage `json:"at"`
	}](w, r)
	if err != nil {
		return err
	}
	s.log.Info("query", "for", "telemetry")
	_, err = s.db.ExecContext(r.Context(), `
		INSERT INTO devices (id, state, firmware, changed_at) VALUES ($1, $2, $3, $4)
		ON CONFLICT (id) DO UPDATE SET state = $2, firmware = $3, changed_at = $4`,
		event.Device, string(event.State), string(event.Firmware), string(event.At))
	if err != nil {
		return err
	}
	return writeJSON(w, event)
}

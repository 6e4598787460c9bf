# Finds a room, checks its slot, and books it. It may book once, and the phone number stays out of the trace.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: room-assistant
  annotations: {demo/ends-with: Finished}
spec:
  task: Book a room for four at 10:00. My number is 555-0100.
  instructions: You are the office assistant. Check that a room is free before you book it.
  model: {name: room-assistant, baseURL: "http://playground:8080/v1"}
  tools:
  - name: find_rooms
    description: List the rooms with at least this many seats.
    http: {method: GET, url: "http://playground:8080/rooms"}
    parameters:
      type: object
      required: [seats]
      properties: {seats: {type: integer, minimum: 1}}
  - name: check_slot
    description: Is this room free at this time?
    http: {method: GET, url: "http://playground:8080/rooms/{room}/slots"}
    parameters:
      type: object
      required: [room, time]
      properties: {room: {enum: [focus-a, studio-b, atrium-c]}, time: {type: string}}
  - name: book_room
    description: Book a room.
    http: {method: POST, url: "http://playground:8080/bookings"}
    parameters:
      type: object
      required: [room, time, phone]
      properties: {room: {type: string}, time: {type: string}, phone: {type: string}}
    approval: Never
    maxCalls: 1
    sensitiveFields: [phone]
  limits: {maxSteps: 10, wallBudgetSeconds: 120}

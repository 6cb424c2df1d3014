// Prints an AS5600's angle, from 0 to 4095, 200 times a second. The registers are those of ams's datasheet.
#include <Wire.h>

const uint8_t AS5600 = 0x36;
const uint8_t STATUS_REGISTER = 0x0B;  // RAW ANGLE's two bytes follow it
const uint8_t MAGNET_DETECTED = 0x20;
const unsigned long PERIOD_US = 5000;

unsigned long last_us = 0;

void setup() {
  Serial.begin(115200);
  Wire.begin();
  Wire.setClock(400000);
}

// Returns -1 if the chip does not answer, or sees no magnet.
int readAngle() {
  Wire.beginTransmission(AS5600);
  Wire.write(STATUS_REGISTER);
  if (Wire.endTransmission(false) != 0 || Wire.requestFrom(AS5600, (uint8_t)3) != 3) return -1;
  uint8_t status = Wire.read(), high = Wire.read(), low = Wire.read();
  return status & MAGNET_DETECTED ? (high & 0x0F) << 8 | low : -1;
}

void loop() {
  if (micros() - last_us < PERIOD_US) return;
  last_us = micros();
  int angle = readAngle();
  if (angle < 0) {
    Serial.println("nan");  // servo-rl takes this as no reading, and stops if it lasts
  } else {
    Serial.println(angle);
  }
}

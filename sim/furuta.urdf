<?xml version="1.0"?>
<!-- The rotary pendulum of hardware/furuta.md. Each link's inertia is that of its boxes, with the masses given there. -->
<robot name="furuta">
  <material name="case"><color rgba="0.2 0.2 0.22 1"/></material>
  <material name="printed"><color rgba="0.95 0.55 0.15 1"/></material>

  <link name="servo">
    <visual><origin xyz="-0.008 0 -0.013"/><geometry><box size="0.034 0.02 0.026"/></geometry><material name="case"/></visual>
  </link>

  <joint name="arm" type="continuous">
    <parent link="servo"/>
    <child link="arm"/>
    <axis xyz="0 0 1"/>
  </joint>

  <link name="arm">
    <inertial>
      <origin xyz="0.057374 0 0.013148"/>
      <mass value="0.0297"/>
      <inertia ixx="2.7574e-06" iyy="5.7117e-05" izz="5.5582e-05" ixy="0" ixz="1.9444e-06" iyz="0"/>
    </inertial>
    <visual><origin xyz="0.06 0 0.01"/><geometry><box size="0.154 0.016 0.02"/></geometry><material name="printed"/></visual>
    <visual><origin xyz="0.055 0 0.015"/><geometry><box size="0.004 0.01 0.01"/></geometry><material name="printed"/></visual>
    <visual><origin xyz="0.135 0 0.015"/><geometry><box size="0.004 0.01 0.01"/></geometry><material name="printed"/></visual>
    <visual><origin xyz="0.04 0 0.015"/><geometry><box size="0.004 0.023 0.023"/></geometry><material name="printed"/></visual>
    <visual><origin xyz="0.02 0 0.03"/><geometry><box size="0.04 0.004 0.03"/></geometry><material name="printed"/></visual>
  </link>

  <!-- Zero is hanging. Its axis lies along the arm. `identify` measures its damping and friction. -->
  <joint name="pendulum" type="continuous">
    <parent link="arm"/>
    <child link="pendulum"/>
    <origin xyz="0.15 0 0.015"/>
    <axis xyz="1 0 0"/>
    <dynamics damping="3e-5" friction="6e-5"/>
  </joint>

  <link name="pendulum">
    <inertial>
      <origin xyz="-0.029638 0 -0.051703"/>
      <mass value="0.0138"/>
      <inertia ixx="8.7631e-05" iyy="1.0772e-04" izz="2.0186e-05" ixy="0" ixz="2.1146e-05" iyz="0"/>
    </inertial>
    <visual><origin xyz="-0.05 0 0"/><geometry><box size="0.11 0.003 0.003"/></geometry><material name="printed"/></visual>
    <visual><origin xyz="-0.104 0 0"/><geometry><box size="0.006 0.008 0.008"/></geometry><material name="printed"/></visual>
    <visual><origin xyz="0 0 -0.003"/><geometry><box size="0.01 0.01 0.016"/></geometry><material name="printed"/></visual>
    <visual><origin xyz="0 0 -0.1"/><geometry><box size="0.003 0.003 0.2"/></geometry><material name="printed"/></visual>
    <visual><origin xyz="0 0 -0.195"/><geometry><box size="0.01 0.01 0.005"/></geometry><material name="printed"/></visual>
  </link>
</robot>

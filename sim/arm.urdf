<?xml version="1.0"?>
<!-- Two 10 cm links. The first carries the second servo at its end, and the second a 30 g weight. -->
<robot name="arm">
  <material name="case"><color rgba="0.2 0.2 0.22 1"/></material>
  <material name="printed"><color rgba="0.95 0.55 0.15 1"/></material>

  <link name="servo">
    <visual>
      <origin xyz="0 0.016 0.008"/>
      <geometry><box size="0.020 0.026 0.034"/></geometry>
      <material name="case"/>
    </visual>
  </link>

  <joint name="shoulder" type="continuous">
    <parent link="servo"/>
    <child link="upper_arm"/>
    <origin xyz="0 0 0"/>
    <axis xyz="0 -1 0"/>
  </joint>

  <link name="upper_arm">
    <inertial>
      <origin xyz="0 0 -0.1"/>
      <mass value="0.025"/>
      <inertia ixx="0" iyy="0" izz="0" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 -0.05"/>
      <geometry><box size="0.01 0.004 0.1"/></geometry>
      <material name="printed"/>
    </visual>
    <visual>
      <origin xyz="0 0 -0.1"/>
      <geometry><sphere radius="0.011"/></geometry>
      <material name="printed"/>
    </visual>
  </link>

  <joint name="elbow" type="continuous">
    <parent link="upper_arm"/>
    <child link="forearm"/>
    <origin xyz="0 0 -0.1"/>
    <axis xyz="0 -1 0"/>
  </joint>

  <link name="forearm">
    <inertial>
      <origin xyz="0 0 -0.1"/>
      <mass value="0.03"/>
      <inertia ixx="0" iyy="0" izz="0" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 -0.05"/>
      <geometry><box size="0.01 0.004 0.1"/></geometry>
      <material name="printed"/>
    </visual>
    <visual>
      <origin xyz="0 0 -0.1"/>
      <geometry><sphere radius="0.009"/></geometry>
      <material name="printed"/>
    </visual>
  </link>
</robot>
